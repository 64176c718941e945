cmake_minimum_required(VERSION 3.25)
project(shrink LANGUAGES CXX)

find_package(snugfit REQUIRED)
add_executable(shrink shrink.cpp)
target_link_libraries(shrink PRIVATE snugfit::snugfit)
