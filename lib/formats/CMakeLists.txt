# Typed access to simdjson, for the rooms that parse JSON. It is no public header, since it includes simdjson.
add_library(metatrace_json INTERFACE)
target_include_directories(metatrace_json INTERFACE json)
target_link_libraries(metatrace_json INTERFACE simdjson::simdjson)

metatrace_room(formats USES tensor PRIVATE metatrace_json ZLIB::ZLIB ${deflate_LIBRARY} ${zstd_LIBRARY})
