find_package(doctest REQUIRED)
find_library(Z3_LIBRARY z3 REQUIRED)

add_library(test_support STATIC support/main.cpp support/call_cases.cpp)
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
target_link_libraries(test_support PUBLIC doctest::doctest metatrace::ops)

# One program for each room, so that an edit relinks only what it touches.
function(metatrace_test room)
  file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/${room}/*.cpp)
  add_executable(${room}_test ${sources})
  metatrace_compile_by_folder(${room}_test)
  target_compile_options(${room}_test PRIVATE -O0)
  target_link_libraries(${room}_test PRIVATE test_support ${ARGN})
  add_test(NAME ${room} COMMAND ${room}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

metatrace_test(symbolic ${Z3_LIBRARY})
metatrace_test(tensor)
add_subdirectory(cuda)
metatrace_test(ops)
metatrace_test(graph metatrace::graph)
metatrace_test(analysis metatrace::render metatrace::sweep)
metatrace_test(convert metatrace::convert)
metatrace_test(serialize metatrace::frontends metatrace::render)
metatrace_test(formats metatrace::formats)
metatrace_test(parallel metatrace::parallel)
metatrace_test(sharing metatrace::sharing)
target_include_directories(sharing_test PRIVATE ${PROJECT_SOURCE_DIR}/lib/sharing)
metatrace_test(checkpoint metatrace::checkpoint)
target_include_directories(checkpoint_test PRIVATE ${PROJECT_SOURCE_DIR}/lib/checkpoint)

# What the preset `threads` builds and runs.
add_custom_target(threaded)
add_dependencies(threaded parallel_test sharing_test checkpoint_test analysis_test meta-trace)
if(TARGET cuda_test)
  add_dependencies(threaded cuda_test)
endif()

# The manual quotes these, and tests/manual runs them.
function(metatrace_example name)
  add_executable(${name} ${PROJECT_SOURCE_DIR}/examples/${name}.cpp)
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

metatrace_example(analyze_model metatrace::frontends metatrace::analysis)
metatrace_example(custom_rule metatrace::graph)
metatrace_example(fused_operator metatrace::analysis)
metatrace_example(real_tensors metatrace::checkpoint metatrace::sharing)
metatrace_example(rewrite_graph metatrace::graph)
metatrace_example(trace_attention metatrace::graph)

# tests/packaging builds it against an installed package. Here the linters see it.
add_library(outside_example OBJECT ${PROJECT_SOURCE_DIR}/examples/outside/peak.cpp)
target_link_libraries(outside_example PRIVATE metatrace::frontends metatrace::analysis)
