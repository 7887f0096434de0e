# It goes into the probe, so it uses the standard library alone.
add_library(ranksan_races STATIC detector.cpp history.cpp order.cpp region.cpp)
ranksan_own_headers(ranksan_races)
set_target_properties(ranksan_races PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
ranksan_add_gtest(races_test SOURCES tests/races_test.cpp LIBRARIES ranksan_races)
