ranksan_add_folder(checks SUBFOLDERS hangs data replicas devices streams numerics USES model findings)
ranksan_precompile(ranksan_checks
  <algorithm> <deque> <filesystem> <functional> <map> <memory> <optional> <set> <unordered_map> <variant> <fmt/format.h>)
if(RANKSAN_TESTS)
  target_link_libraries(checks_test PRIVATE ranksan_reports)
  add_test(NAME checks.docs COMMAND "${PROJECT_SOURCE_DIR}/ci/docs" --check)
  set_tests_properties(checks.docs PROPERTIES ENVIRONMENT "RANKSAN_BUILD=${PROJECT_BINARY_DIR}")
endif()
add_subdirectory(bench)
