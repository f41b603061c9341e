# The extension module `metatrace._core` and its stub. Target `metatrace_python` builds both.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# Outside a wheel they go into the package's source folder, so that `PYTHONPATH=python` works.
if(SKBUILD)
  set(package_dir ${CMAKE_CURRENT_BINARY_DIR}/metatrace)
else()
  set(package_dir ${CMAKE_CURRENT_SOURCE_DIR}/metatrace)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(metatrace_core STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
metatrace_compile_by_folder(metatrace_core)
set_target_properties(metatrace_core PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package_dir})
target_include_directories(metatrace_core PRIVATE src)
# Static, not libmetatrace.so: the binding uses internal headers, and a wheel then has no such library to find.
target_link_libraries(metatrace_core PRIVATE
  metatrace::checkpoint_reports
  metatrace::convert
  metatrace::frontends
  metatrace::render
  metatrace::sharing
  metatrace::sweep
)
# The process may hold other copies of the libraries that are linked statically.
target_link_options(metatrace_core PRIVATE LINKER:--exclude-libs,ALL)

nanobind_add_stub(metatrace_python MODULE _core OUTPUT ${package_dir}/_core.pyi PYTHON_PATH ${package_dir}
                  DEPENDS metatrace_core)

if(SKBUILD)
  include(${PROJECT_SOURCE_DIR}/cmake/Wheel.cmake)
  install(FILES ${package_dir}/_core.pyi DESTINATION metatrace)
endif()
