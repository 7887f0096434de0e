# A project of its own, built against the installed library. Copy the folder to start yours.
cmake_minimum_required(VERSION 3.22)
project(ranksan_example LANGUAGES CXX)

find_package(ranksan 0.1 REQUIRED)
add_executable(train train.cpp)
target_link_libraries(train PRIVATE ranksan::core)
