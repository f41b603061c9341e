metatrace_room(parallel USES tensor cuda PRIVATE Threads::Threads)
