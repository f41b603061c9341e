# libmetatrace.so: every room and the static libraries that they use, of which only the public API can be seen.

get_property(rooms GLOBAL PROPERTY METATRACE_ROOMS)
list(TRANSFORM rooms REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
list(TRANSFORM rooms REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE archives)

set(version_script ${PROJECT_BINARY_DIR}/metatrace.map)
add_custom_command(OUTPUT ${version_script}
                   COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DARCHIVES=${archives}" -DOUTPUT=${version_script}
                           -DHEADERS=${PROJECT_SOURCE_DIR}/include -P ${CMAKE_CURRENT_LIST_DIR}/ListExports.cmake
                   DEPENDS ${rooms} ${CMAKE_CURRENT_LIST_DIR}/ListExports.cmake VERBATIM)

add_library(metatrace SHARED ${objects} ${version_script})
# The archives add no code here. They bring the libraries that their objects need.
target_link_libraries(metatrace PUBLIC fmt::fmt PRIVATE "$<BUILD_INTERFACE:${rooms}>")
target_compile_features(metatrace PUBLIC cxx_std_20)
target_link_options(metatrace PRIVATE LINKER:--version-script=${version_script} LINKER:-Bsymbolic-functions)
if(NOT (METATRACE_SANITIZE OR METATRACE_SANITIZE_THREADS OR METATRACE_FUZZ))  # Their runtimes come with the program.
  target_link_options(metatrace PRIVATE LINKER:--no-undefined)
endif()
# Releases are compatible as source code only, so each has its own SONAME.
set_target_properties(metatrace PROPERTIES VERSION ${PROJECT_VERSION} LINKER_LANGUAGE CXX
                                           LINK_DEPENDS ${version_script})
