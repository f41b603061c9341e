# Third-party libraries. `tools/setup` installs them on Debian.

set(missing_packages)

# Finds the CMake package `name`, or notes the Debian package that has it.
macro(metatrace_find_package name debian_package)
  find_package(${name} QUIET ${ARGN})
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

metatrace_find_package(fmt libfmt-dev)
metatrace_find_package(range-v3 librange-v3-dev)
metatrace_find_package(simdjson libsimdjson-dev)
metatrace_find_package(CLI11 libcli11-dev)
metatrace_find_package(ZLIB zlib1g-dev)

# LLVM asks for terminfo, which only its assertions reach. Without them the linker drops the static library, but would
# keep the shared one. With them it must be the shared one, since the static one is not position-independent.
find_library(static_terminfo libtinfo.a)
find_library(shared_terminfo tinfo)
if(static_terminfo AND CMAKE_BUILD_TYPE MATCHES "Rel")
  set(Terminfo_LIBRARIES ${static_terminfo})
elseif(shared_terminfo)
  set(Terminfo_LIBRARIES ${shared_terminfo})
endif()
file(GLOB llvm_prefixes /usr/lib/llvm-*)
metatrace_find_package(LLVM llvm-dev CONFIG HINTS ${llvm_prefixes})

# Not all of these ship a CMake package on Debian.
foreach(name deflate zstd)
  find_library(${name}_LIBRARY NAMES lib${name}.a ${name})
  if(NOT ${name}_LIBRARY)
    list(APPEND missing_packages lib${name}-dev)
  endif()
endforeach()

# For SHA-256, which it computes with the processor's own instructions.
find_library(crypto_LIBRARY NAMES libcrypto.a crypto)
if(NOT crypto_LIBRARY)
  list(APPEND missing_packages libssl-dev)
endif()
find_package(Threads REQUIRED)

find_path(protozero_INCLUDE_DIR protozero/varint.hpp)
if(NOT protozero_INCLUDE_DIR)
  list(APPEND missing_packages libprotozero-dev)
endif()

if(missing_packages)
  list(JOIN missing_packages " " names)
  message(FATAL_ERROR "metatrace needs libraries that were not found. On Debian or Ubuntu:\n  apt-get install ${names}")
endif()
if(LLVM_VERSION_MAJOR LESS 14)
  message(FATAL_ERROR "metatrace needs LLVM 14 or later, but found ${LLVM_PACKAGE_VERSION}")
endif()

# Optional. The library takes only its headers.
find_package(CUDAToolkit 11.1 QUIET)

# Static and hidden: the shared LLVM adds 20 ms to every start, and a host process may load another version.
add_library(metatrace_llvm INTERFACE)
target_include_directories(metatrace_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(metatrace_llvm INTERFACE LLVMSupport)
if(LLVM_VERSION_MAJOR GREATER 20)  # The successors of what these deprecate are not in LLVM 14.
  target_compile_options(metatrace_llvm INTERFACE -Wno-deprecated-declarations)
endif()
target_link_options(metatrace_llvm INTERFACE LINKER:--exclude-libs,libLLVMSupport.a:libLLVMDemangle.a)
