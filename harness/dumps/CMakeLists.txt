find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(ranksan_dumps STATIC
  document.cpp dump.cpp dumps.cpp excerpt_collectives.cpp excerpt_messages.cpp files.cpp hang.cpp json.cpp lineup.cpp
  pickle.cpp signatures.cpp stacks.cpp)
target_link_libraries(ranksan_dumps PUBLIC ranksan_trace fmt::fmt PRIVATE nlohmann_json::nlohmann_json)

add_library(ranksan_fuzz_targets STATIC EXCLUDE_FROM_ALL fuzz/dump_seeds.cpp fuzz/targets.cpp fuzz/trace_seeds.cpp)
target_link_libraries(ranksan_fuzz_targets PUBLIC ranksan_dumps ranksan_checks PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(ranksan_fuzz_targets PRIVATE -O0)
# fuzz/run.sh sets this build type up, with clang.
if(CMAKE_BUILD_TYPE STREQUAL "Fuzz")
  add_executable(fuzzer fuzz/fuzzer.cpp)
  target_link_libraries(fuzzer PRIVATE ranksan_fuzz_targets -fsanitize=fuzzer)
  set_target_properties(fuzzer PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
endif()

ranksan_add_gtest(dumps_test SOURCES tests/mutations_test.cpp LIBRARIES ranksan_fuzz_targets ranksan_reports)
ranksan_add_pytest(dumps.real tests/test_real_dumps.py)
ranksan_add_pytest(dumps.rules tests/test_rules.py)
ranksan_add_pytest(dumps.files tests/test_dump_files.py)
