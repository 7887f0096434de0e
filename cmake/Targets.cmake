# Helpers that the parts use to declare their tests, benchmarks and data files.

find_package(Threads REQUIRED)
if(RANKSAN_TESTS)
  enable_testing()
  find_package(GTest REQUIRED)
  find_package(benchmark REQUIRED)
  include(GoogleTest)
endif()
add_custom_target(benchmarks)
# What ci/setup builds: all but the tests.
add_custom_target(product)

# ranksan_precompile(TARGET HEADER...): a precompiled header, which pays only where files are compiled one by one.
function(ranksan_precompile target)
  if(NOT CMAKE_UNITY_BUILD)
    target_precompile_headers(${target} PRIVATE ${ARGN})
  endif()
endfunction()

# ranksan_own_headers(TARGET [PATH...]): the target, and those that link it, may include these folders or files (by
# default, the current folder) by their paths from the project's root. That root is on no include path, so to include
# a folder that a target does not link is a compile error.
function(ranksan_own_headers target)
  set(root "${PROJECT_BINARY_DIR}/include/${target}")
  set(paths ${ARGN})
  if(NOT paths)
    set(paths .)
  endif()
  foreach(path IN LISTS paths)
    get_filename_component(source "${path}" ABSOLUTE)
    file(RELATIVE_PATH name "${PROJECT_SOURCE_DIR}" "${source}")
    get_filename_component(parent "${root}/${name}" DIRECTORY)
    file(MAKE_DIRECTORY "${parent}")
    file(CREATE_LINK "${source}" "${root}/${name}" SYMBOLIC)
  endforeach()
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "INTERFACE_LIBRARY")
    target_include_directories(${target} INTERFACE "${root}")
  else()
    target_include_directories(${target} PUBLIC "${root}")
  endif()
endfunction()

# ranksan_add_folder(NAME [SUBFOLDERS ...] [USES ...] [PRIVATE ...]): the library ranksan_NAME of the current folder's
# sources, and the program NAME_test of its tests.
function(ranksan_add_folder name)
  cmake_parse_arguments(arg "" "" "SUBFOLDERS;USES;PRIVATE" ${ARGN})
  list(TRANSFORM arg_SUBFOLDERS APPEND /*.cpp)
  list(TRANSFORM arg_USES PREPEND ranksan_)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp ${arg_SUBFOLDERS})
  add_library(ranksan_${name} STATIC ${sources})
  ranksan_own_headers(ranksan_${name})
  target_link_libraries(ranksan_${name} PUBLIC ${arg_USES} fmt::fmt PRIVATE ${arg_PRIVATE})
  file(GLOB tests CONFIGURE_DEPENDS tests/*_test.cpp)
  if(tests)
    ranksan_add_gtest(${name}_test SOURCES ${tests} LIBRARIES ranksan_${name} ${arg_PRIVATE})
  endif()
endfunction()

# ranksan_add_gtest(NAME SOURCES ... LIBRARIES ...): a GoogleTest program, with a CTest test for each case.
function(ranksan_add_gtest name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  if(NOT RANKSAN_TESTS)
    return()
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 120)
endfunction()

# ranksan_add_pytest(NAME FILE [LABELS ...]): one CTest test that runs a pytest file. Its fixtures
# find the build through RANKSAN_BUILD.
function(ranksan_add_pytest name file)
  cmake_parse_arguments(arg "" "" "LABELS" ${ARGN})
  if(NOT RANKSAN_TESTS)
    return()
  endif()
  add_test(NAME ${name} COMMAND "${RANKSAN_PYTHON}" -m pytest -q "${CMAKE_CURRENT_SOURCE_DIR}/${file}")
  set_tests_properties(${name} PROPERTIES
    TIMEOUT 900 LABELS "${arg_LABELS}" ENVIRONMENT "RANKSAN_BUILD=${PROJECT_BINARY_DIR};OMP_NUM_THREADS=1")
endfunction()

# ranksan_add_benchmark(NAME SOURCES ... LIBRARIES ...): built into build/bench by the target `benchmarks`.
function(ranksan_add_benchmark name)
  cmake_parse_arguments(arg "" "" "SOURCES;LIBRARIES" ${ARGN})
  if(NOT RANKSAN_TESTS)
    return()
  endif()
  add_executable(${name} EXCLUDE_FROM_ALL ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} benchmark::benchmark)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bench")
  add_dependencies(benchmarks ${name})
endfunction()

# ranksan_copy_files(TARGET DESTINATION FILE...): keeps copies of source files in the build tree.
function(ranksan_copy_files target destination)
  set(copies "")
  foreach(file IN LISTS ARGN)
    add_custom_command(
      OUTPUT "${destination}/${file}"
      COMMAND "${CMAKE_COMMAND}" -E copy "${CMAKE_CURRENT_SOURCE_DIR}/${file}" "${destination}/${file}"
      DEPENDS "${file}" VERBATIM)
    list(APPEND copies "${destination}/${file}")
  endforeach()
  add_custom_target(${target} ALL DEPENDS ${copies})
endfunction()
