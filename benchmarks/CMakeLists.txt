add_executable(time_phases time_phases.cpp)
target_link_libraries(time_phases PRIVATE metatrace::frontends metatrace::render)
add_executable(time_planning time_planning.cpp)
target_link_libraries(time_planning PRIVATE metatrace::checkpoint)
