# What `cmake --install` gives: the program, the headers, the rooms, and the package that `find_package` reads.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/metatrace)
get_property(rooms GLOBAL PROPERTY METATRACE_ROOMS)

install(TARGETS meta-trace)
install(DIRECTORY include/metatrace TYPE INCLUDE)
install(TARGETS ${rooms} metatrace_json metatrace_llvm EXPORT metatrace
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT metatrace NAMESPACE metatrace:: FILE metatrace-targets.cmake DESTINATION ${package_folder})

configure_file(cmake/metatrace-config.cmake.in metatrace-config.cmake @ONLY)
write_basic_package_version_file(metatrace-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/metatrace-config.cmake ${PROJECT_BINARY_DIR}/metatrace-config-version.cmake
        DESTINATION ${package_folder})
