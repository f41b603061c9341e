# cmake -DNM=nm -DARCHIVES=a;b -DHEADERS=include -DOUTPUT=file -P ListExports.cmake
#
# Writes a version script that exports the public API alone. A pattern such as `metatrace::*` would not do: it also takes
# internal functions and template instances that have LLVM's types in their names, and no pattern can take those back.

cmake_minimum_required(VERSION 3.25)

file(GLOB_RECURSE headers ${HEADERS}/*.h)
foreach(header IN LISTS headers)
  file(READ ${header} text)
  string(REGEX REPLACE "//[^\n]*" "" text "${text}")
  string(REGEX MATCHALL "[A-Za-z_][A-Za-z0-9_]*" words "${text}")
  foreach(word IN LISTS words)
    set(is_public_${word} TRUE)
  endforeach()
endforeach()

# The mangled name of a function, variable, vtable or type in the namespace, or of a static variable in such a function.
set(ours "^_Z(T[VIST]|GV)?Z?N[KRO]*9metatrace")

execute_process(COMMAND ${NM} --portability --defined-only --extern-only ${ARCHIVES} OUTPUT_FILE ${OUTPUT}.all
                COMMAND_ERROR_IS_FATAL ANY)
file(STRINGS ${OUTPUT}.all symbols REGEX ${ours})
file(REMOVE ${OUTPUT}.all)
list(TRANSFORM symbols REPLACE " .*" "")
list(REMOVE_DUPLICATES symbols)
list(FILTER symbols EXCLUDE REGEX "4llvm|8simdjson|9protozero|N6ranges")

# Keeps those of which the headers spell each part: `Printer` and `print` in `_ZN9metatrace7Printer5printE...`.
set(exports "")
foreach(symbol IN LISTS symbols)
  string(REGEX MATCH "${ours}(.*)" _ ${symbol})
  set(rest ${CMAKE_MATCH_2})
  set(is_public TRUE)
  while(is_public AND rest MATCHES "^([0-9]+)(.*)")
    string(SUBSTRING ${CMAKE_MATCH_2} 0 ${CMAKE_MATCH_1} part)
    string(SUBSTRING ${CMAKE_MATCH_2} ${CMAKE_MATCH_1} -1 rest)
    set(is_public ${is_public_${part}})
  endwhile()
  if(is_public)
    string(APPEND exports "    ${symbol};\n")
  endif()
endforeach()

file(WRITE ${OUTPUT} "{\n  global:\n${exports}  local: *;\n};\n")
