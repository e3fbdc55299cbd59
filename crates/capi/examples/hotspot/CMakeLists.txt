cmake_minimum_required(VERSION 3.16)
project(hotspot C)

find_package(graphlaunch 0.1 REQUIRED)
add_executable(hotspot hotspot.c)
target_link_libraries(hotspot PRIVATE graphlaunch::graphlaunch)
