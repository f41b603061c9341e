metatrace_room(symbolic USES support)
