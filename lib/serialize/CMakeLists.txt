metatrace_room(serialize USES graph formats PRIVATE metatrace_json)
