ranksan_add_gtest(core_test
  SOURCES amp_test.cpp launch_test.cpp loader_test.cpp prefetcher_test.cpp
  LIBRARIES ranksan::core)
target_include_directories(core_test PRIVATE ../src)
set_source_files_properties(launch_test.cpp prefetcher_test.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)

# These two run once for each rank, from the pytest files.
add_executable(core_ranks_test ranks_test.cpp)
target_link_libraries(core_ranks_test PRIVATE GTest::gmock GTest::gtest_main)
add_executable(core_parity parity.cpp)

foreach(program core_test core_ranks_test core_parity)
  ranksan_use_core(${program})
  target_compile_options(${program} PRIVATE -g1 -Og)
endforeach()

ranksan_add_pytest(core.parity test_parity.py LABELS parity)
ranksan_add_pytest(core.jobs test_jobs.py)
ranksan_add_pytest(core.install test_install.py)
