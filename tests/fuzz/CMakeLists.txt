# The targets are compiled with the tests too, so that they keep up with the library. `tools/fuzz` runs them.
add_library(fuzz_targets OBJECT targets.cpp)
target_include_directories(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/lib/formats ${PROJECT_SOURCE_DIR}/lib/sharing)
target_link_libraries(fuzz_targets PUBLIC metatrace::frontends metatrace::render metatrace::sharing)

if(METATRACE_FUZZ)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_targets)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
