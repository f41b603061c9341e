metatrace_room(render USES graph serialize)
