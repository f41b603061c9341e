# The targets are compiled with the tests too, so that they keep up with the library. `tools/fuzz` runs them.
add_library(fuzz_targets OBJECT targets.cpp)
target_include_directories(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR}/lib/formats ${PROJECT_SOURCE_DIR}/lib/sharing)
target_link_libraries(fuzz_targets PUBLIC metatrace::frontends metatrace::render metatrace::checkpoint
                                          metatrace::sharing)
# So that no handle from an input reaches a real driver.
if(CUDAToolkit_FOUND)
  if(NOT METATRACE_TESTS)
    add_subdirectory(../cuda/double double)
  endif()
  target_link_libraries(fuzz_targets PUBLIC cuda_double)
  target_compile_definitions(fuzz_targets PRIVATE HAS_CUDA_DOUBLE)
endif()

if(METATRACE_FUZZ)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_targets)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
