# What `cmake --install` gives: the program, the headers, the library, and the package that `find_package` reads.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/metatrace)
file(GLOB public_rooms RELATIVE ${PROJECT_SOURCE_DIR}/include/metatrace ${PROJECT_SOURCE_DIR}/include/metatrace/*)

install(TARGETS meta-trace)
install(DIRECTORY include/metatrace TYPE INCLUDE)
install(TARGETS metatrace EXPORT metatrace INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT metatrace NAMESPACE metatrace:: FILE metatrace-targets.cmake DESTINATION ${package_folder})

configure_file(cmake/metatrace-config.cmake.in metatrace-config.cmake @ONLY)
write_basic_package_version_file(metatrace-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/metatrace-config.cmake ${PROJECT_BINARY_DIR}/metatrace-config-version.cmake
        DESTINATION ${package_folder})
