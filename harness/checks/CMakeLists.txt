find_package(fmt REQUIRED)

add_library(ranksan_findings STATIC kinds.cpp)
target_link_libraries(ranksan_findings PUBLIC ranksan_trace fmt::fmt)
