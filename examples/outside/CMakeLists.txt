cmake_minimum_required(VERSION 3.25)
project(peak LANGUAGES CXX)
add_executable(peak peak.cpp)

find_package(metatrace 0.1 REQUIRED)
target_link_libraries(peak PRIVATE metatrace::frontends metatrace::analysis)
