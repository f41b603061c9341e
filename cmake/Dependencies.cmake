# Third-party libraries. `tools/setup` installs them on Debian.

find_package(fmt REQUIRED)
find_package(range-v3 REQUIRED)
find_package(simdjson REQUIRED)
find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)

# Optional. The library takes only its headers.
find_package(CUDAToolkit 11.1 QUIET)

file(GLOB llvm_prefixes /usr/lib/llvm-*)
find_package(LLVM REQUIRED CONFIG HINTS ${llvm_prefixes})
if(LLVM_VERSION_MAJOR LESS 14)
  message(FATAL_ERROR "metatrace needs LLVM 14 or later, but found ${LLVM_PACKAGE_VERSION}")
endif()

# Static and hidden: the shared LLVM adds 20 ms to every start, and a host process may load another version.
add_library(metatrace_llvm INTERFACE)
target_include_directories(metatrace_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(metatrace_llvm INTERFACE LLVMSupport)
target_link_options(metatrace_llvm INTERFACE LINKER:--exclude-libs,libLLVMSupport.a:libLLVMDemangle.a)

# Neither of these ships a CMake package on Debian.
foreach(name deflate minizip)
  find_library(${name}_LIBRARY NAMES lib${name}.a ${name} REQUIRED)
endforeach()
add_library(metatrace_zip INTERFACE)
target_link_libraries(metatrace_zip INTERFACE ${deflate_LIBRARY} ${minizip_LIBRARY} ZLIB::ZLIB)
