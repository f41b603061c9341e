file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(meta-trace ${sources})
target_link_libraries(meta-trace PRIVATE metatrace::serialize)
