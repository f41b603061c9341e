# What a wheel holds beside the Python package: the program itself, with no Python launcher to slow its start, and the
# shared libraries that not every Linux has.

# The way from an environment's programs to its packages depends on the version of Python, so each has its own copy.
function(metatrace_carry_libraries target destination libraries rpath)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH ${rpath})
  install(TARGETS ${target} RUNTIME_DEPENDENCY_SET ${target} DESTINATION ${destination})
  install(RUNTIME_DEPENDENCY_SET ${target} DESTINATION ${libraries}
          PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|gcc_s|stdc\\+\\+|z)\\.so")
endfunction()

metatrace_carry_libraries(metatrace_core metatrace metatrace/lib "$ORIGIN/lib")
metatrace_carry_libraries(meta-trace ${SKBUILD_SCRIPTS_DIR} ${SKBUILD_DATA_DIR}/lib/meta-trace
                          "$ORIGIN/../lib/meta-trace")
