file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(meta-trace ${sources})
target_compile_definitions(meta-trace PRIVATE METATRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(meta-trace PRIVATE metatrace::frontends metatrace::render CLI11::CLI11)
