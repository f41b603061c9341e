metatrace_room(frontends USES graph formats serialize PRIVATE simdjson::simdjson)
