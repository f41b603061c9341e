metatrace_room(sharing USES convert cuda parallel formats PRIVATE Threads::Threads)
