file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(meta-trace ${sources})
target_compile_definitions(meta-trace PRIVATE METATRACE_VERSION="${PROJECT_VERSION}")
# Static, not libmetatrace.so: loading and relocating that would slow every start, and the program is copied on its own
# into wheels and onto machines with a GPU.
target_link_libraries(meta-trace PRIVATE metatrace::frontends metatrace::render metatrace::sweep
                                         metatrace::checkpoint_reports CLI11::CLI11)
metatrace_compile_by_folder(meta-trace)
