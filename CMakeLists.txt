cmake_minimum_required(VERSION 3.25)
project(metatrace VERSION 0.1.0 LANGUAGES C CXX)

option(METATRACE_TESTS "Build the tests and benchmarks, which need doctest and Z3" OFF)
option(METATRACE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(METATRACE_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)
option(METATRACE_FUZZ "Build for libFuzzer, which needs Clang" OFF)
option(METATRACE_UNITY "Compile each folder as one unit, which is faster from scratch and slower after one edit" ON)
option(METATRACE_PYTHON "Build the Python module, which needs nanobind" OFF)

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Rooms.cmake)

add_subdirectory(symbolic)
add_subdirectory(lib)
add_subdirectory(analysis)
add_subdirectory(tools/meta-trace)

if(METATRACE_PYTHON)
  add_subdirectory(python)
endif()

if(NOT SKBUILD)
  include(cmake/SharedLibrary.cmake)
  include(cmake/Package.cmake)
endif()

if(METATRACE_TESTS OR METATRACE_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

if(METATRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
