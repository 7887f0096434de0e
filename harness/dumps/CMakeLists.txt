find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(ranksan_dumps STATIC
  document.cpp dump.cpp dumps.cpp excerpt_collectives.cpp excerpt_messages.cpp files.cpp hang.cpp json.cpp lineup.cpp
  pickle.cpp signatures.cpp stacks.cpp)
target_link_libraries(ranksan_dumps PUBLIC ranksan_trace fmt::fmt PRIVATE nlohmann_json::nlohmann_json)
