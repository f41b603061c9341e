metatrace_room(convert USES tensor cuda)
