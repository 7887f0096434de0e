find_package(fmt REQUIRED)

add_library(ranksan_findings STATIC kinds.cpp)
target_link_libraries(ranksan_findings PUBLIC ranksan_trace fmt::fmt)

add_library(ranksan_checks STATIC
  collective_mismatch.cpp departures.cpp devices.cpp digests.cpp disagreement.cpp disagreement_view.cpp
  duplicate_device.cpp duplicate_shards.cpp epochs.cpp judge.cpp measures.cpp rank_died.cpp repeated_epoch_order.cpp
  replica_divergence.cpp scene.cpp shards.cpp sites.cpp stalls.cpp stray_context.cpp stream_mismatch.cpp
  suppressions.cpp uneven_batches.cpp verdict.cpp waits.cpp)
target_link_libraries(ranksan_checks PUBLIC ranksan_findings)
target_precompile_headers(ranksan_checks PRIVATE <algorithm> <deque> <map> <optional> <set> <unordered_map> <variant> <fmt/format.h>)

ranksan_add_gtest(checks_test
  SOURCES tests/hangs_test.cpp tests/properties_test.cpp tests/silent_faults_test.cpp LIBRARIES ranksan_checks)
