metatrace_room(frontends USES graph formats serialize PRIVATE simdjson::simdjson)
target_include_directories(metatrace_frontends SYSTEM PRIVATE ${protozero_INCLUDE_DIR})
