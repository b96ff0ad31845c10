cmake_minimum_required(VERSION 3.25)
project(warm_start CXX)

find_package(tensorgraft REQUIRED)
add_executable(warm_start warm_start.cpp)
target_link_libraries(warm_start PRIVATE tensorgraft::tensorgraft)

add_executable(serve serve.cpp)
target_link_libraries(serve PRIVATE tensorgraft::tensorgraft)

add_library(plugin SHARED plugin.cpp)
target_link_libraries(plugin PRIVATE tensorgraft::tensorgraft)
