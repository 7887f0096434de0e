find_package(tomlplusplus REQUIRED)

add_library(ranksan_suite STATIC expectations.cpp logged_run.cpp manifest.cpp suite.cpp)
target_link_libraries(ranksan_suite PUBLIC ranksan_supervisor ranksan_reports PRIVATE tomlplusplus::tomlplusplus)

ranksan_add_pytest(suite.test tests/test_suite.py)
