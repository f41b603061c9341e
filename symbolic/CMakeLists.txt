metatrace_room(symbolic)
