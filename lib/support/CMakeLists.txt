metatrace_room(support)
