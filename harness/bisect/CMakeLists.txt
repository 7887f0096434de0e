add_library(ranksan_search STATIC
  search/belief.cpp search/culprit.cpp search/history.cpp search/needed.cpp search/posterior.cpp search/rates.cpp
  search/search.cpp)
ranksan_own_headers(ranksan_search search bench)

add_library(ranksan_bisect STATIC
  bisect.cpp conclusion.cpp diff.cpp git.cpp journal.cpp placeholders.cpp redirect.cpp reproduce.cpp
  request.cpp route.cpp runner.cpp space.cpp trial.cpp)
ranksan_own_headers(ranksan_bisect)
target_link_libraries(ranksan_bisect PUBLIC ranksan_search ranksan_suite PRIVATE nlohmann_json::nlohmann_json)
# This code waits for jobs, so optimising it would only slow the build.
target_compile_options(ranksan_bisect PRIVATE -O0)
ranksan_precompile(ranksan_bisect
  <algorithm> <deque> <filesystem> <fstream> <functional> <map> <memory> <optional> <set> <unordered_map> <variant>
  <fmt/format.h>)

add_library(ranksan_keep_python_path MODULE keep_python_path.cpp)
# It must not bring a C++ runtime into a job that has its own.
target_link_options(ranksan_keep_python_path PRIVATE -Wl,--as-needed)
set_target_properties(ranksan_keep_python_path PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${RANKSAN_LIB_DIR}")
add_dependencies(ranksan_bisect ranksan_keep_python_path)

ranksan_add_benchmark(bisect_simulate SOURCES bench/simulate.cpp LIBRARIES ranksan_search)

ranksan_add_gtest(bisect_test SOURCES tests/search_test.cpp tests/trial_test.cpp LIBRARIES ranksan_bisect)
ranksan_add_pytest(bisect.arguments tests/test_arguments.py)
ranksan_add_pytest(bisect.checkout tests/test_checkout.py)
ranksan_add_pytest(bisect.commits tests/test_commits.py)
ranksan_add_pytest(bisect.settings tests/test_settings.py)
