metatrace_room(serialize USES graph formats PRIVATE simdjson::simdjson)
