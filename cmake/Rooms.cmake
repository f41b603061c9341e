# metatrace_room(NAME [USES room...] [PRIVATE library...])
#
# Builds every source under the current folder as the static library metatrace::NAME.
function(metatrace_room name)
  cmake_parse_arguments(PARSE_ARGV 1 room "" "" "USES;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(TRANSFORM room_USES PREPEND metatrace::)
  add_library(metatrace_${name} STATIC ${sources})
  add_library(metatrace::${name} ALIAS metatrace_${name})
  target_include_directories(metatrace_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE .)
  target_compile_features(metatrace_${name} PUBLIC cxx_std_20)
  target_link_libraries(metatrace_${name} PUBLIC fmt::fmt ${room_USES} PRIVATE metatrace_llvm ${room_PRIVATE})
endfunction()
