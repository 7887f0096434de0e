find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ranksan_trace STATIC ${sources})
target_include_directories(ranksan_trace PUBLIC "${PROJECT_SOURCE_DIR}")
target_compile_definitions(ranksan_trace PUBLIC XXH_INLINE_ALL)
target_link_libraries(ranksan_trace PRIVATE nlohmann_json::nlohmann_json)
# The probe carries this library into jobs, whose own copy of nlohmann/json must not meet ours.
set_target_properties(ranksan_trace PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)

file(GLOB tests CONFIGURE_DEPENDS tests/*_test.cpp)
ranksan_add_gtest(trace_test SOURCES ${tests} LIBRARIES ranksan_trace nlohmann_json::nlohmann_json)
ranksan_add_pytest(trace.group_series tests/test_group_series.py)
ranksan_add_pytest(trace.saved_runs tests/test_saved_runs.py)
if(TARGET trace_test)
  set(saved_runs "${CMAKE_CURRENT_BINARY_DIR}/saved_runs")
  file(ARCHIVE_EXTRACT INPUT "${CMAKE_CURRENT_SOURCE_DIR}/tests/saved_runs/0.1.0.tar.xz" DESTINATION "${saved_runs}")
  target_compile_definitions(trace_test PRIVATE RANKSAN_SAVED_RUNS="${saved_runs}")
endif()
