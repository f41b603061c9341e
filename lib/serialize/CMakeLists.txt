metatrace_room(serialize USES ops PRIVATE simdjson::simdjson)
