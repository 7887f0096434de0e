ranksan_add_folder(model USES trace_read)
ranksan_precompile(ranksan_model <algorithm> <deque> <functional> <map> <optional> <set> <unordered_map> <variant> <fmt/format.h>)
