cmake_minimum_required(VERSION 3.22)
project(ranksan VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

option(RANKSAN_TESTS "Build the tests" ON)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(Toolchain)
include(Torch)
include(Targets)

foreach(part core harness/trace harness/vgpu harness/probe harness/checks reports harness/supervisor
        harness/suite harness/bisect harness/cli scenarios)
  add_subdirectory(${part})
endforeach()
