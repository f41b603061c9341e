metatrace_room(ops USES tensor)
