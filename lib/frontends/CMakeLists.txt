metatrace_room(frontends USES graph formats PRIVATE simdjson::simdjson)
