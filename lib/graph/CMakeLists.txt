metatrace_room(graph USES ops)
