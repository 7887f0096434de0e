add_library(ranksan_attach STATIC attach.cpp candidates.cpp observation.cpp odd_one_out.cpp roster.cpp waiting.cpp)
target_link_libraries(ranksan_attach PUBLIC ranksan_supervisor)
# This code waits for other processes, so optimising it would only slow the build.
target_compile_options(ranksan_attach PRIVATE -O0)

ranksan_add_pytest(attach.jobs tests/test_attach.py)
