cmake_minimum_required(VERSION 3.22)
project(ranksan VERSION 0.2.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# A wheel holds the program and no part. On first use, the program builds a part, alone, with these same files.
option(RANKSAN_PROGRAM "Build the program, and all else that needs no PyTorch" ON)
set(RANKSAN_PARTS "probe;vgpu;scenarios" CACHE STRING "The parts to build for the PyTorch of RANKSAN_PYTHON")
option(RANKSAN_TESTS "Build the tests, which need the program and every part" ON)

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(Toolchain)
if(RANKSAN_PARTS)
  include(Torch)
endif()
include(Targets)
include(Parts)

if("scenarios" IN_LIST RANKSAN_PARTS)
  add_subdirectory(core)
endif()
if("vgpu" IN_LIST RANKSAN_PARTS AND TORCH_CUDA_MAJOR)
  add_subdirectory(harness/vgpu)
endif()
if(RANKSAN_PROGRAM)
  enable_language(C)
  find_package(fmt REQUIRED)
  find_package(nlohmann_json REQUIRED)
  # Each uses only those before it.
  foreach(folder harness/os harness/trace harness/races harness/dumps harness/python harness/model harness/findings
          harness/checks reports harness/fuzz
          harness/install harness/gpus harness/symbols harness/supervisor harness/attach harness/doctor
          harness/sharing harness/suite/log harness/compare harness/suite harness/bisect harness/cli)
    add_subdirectory(${folder})
  endforeach()
endif()
add_subdirectory(harness/probe)
add_subdirectory(scenarios)
if(RANKSAN_PROGRAM)
  include(StageSources)
  include(InstallProgram)
endif()
