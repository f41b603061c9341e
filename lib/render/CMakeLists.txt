metatrace_room(render EXCEPT checkpoints USES analysis serialize)

# Apart, so that printing a graph links neither checkpoints nor CUDA.
metatrace_room(checkpoint_reports SOURCES checkpoints/*.cpp USES render checkpoint)

# The files of the HTML page become string constants.
set(page_files "#pragma once\n#include <string_view>\nnamespace metatrace::page {\n")
foreach(entry Head=head.html Body=body.html Style=style.css Formulas=formulas.js Timeline=timeline.js Tree=tree.js
              Page=page.js)
  string(REPLACE "=" ";" entry ${entry})
  list(GET entry 0 name)
  list(GET entry 1 file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${file})
  file(READ page/${file} text)
  string(APPEND page_files "constexpr std::string_view k${name} = R\"page(${text})page\";\n")
endforeach()
string(APPEND page_files "}\n")
file(CONFIGURE OUTPUT page_files.h CONTENT "@page_files@" @ONLY)
target_include_directories(metatrace_render PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
