find_package(pugixml REQUIRED)

add_library(ranksan_reports STATIC
  console.cpp files.cpp github.cpp junit.cpp prose.cpp result_json.cpp sides.cpp stacks.cpp system.cpp test_index.cpp
  text.cpp wording.cpp
  bisect/files.cpp bisect/text.cpp
  html/comparison_data.cpp html/finding_data.cpp html/page.cpp html/pages.cpp html/picture_data.cpp html/timeline_data.cpp
  timeline/events.cpp timeline/perfetto.cpp timeline/rows.cpp timeline/timeline.cpp)
ranksan_own_headers(ranksan_reports)
target_link_libraries(ranksan_reports PUBLIC ranksan_findings ranksan_model PRIVATE nlohmann_json::nlohmann_json pugixml::pugixml)
target_compile_definitions(ranksan_reports PRIVATE RANKSAN_VERSION="${PROJECT_VERSION}")

# Compiles files of html/assets into the library, so that the program needs none beside it.
function(embed_assets name)
  list(TRANSFORM ARGN PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/html/assets/" OUTPUT_VARIABLE inputs)
  add_custom_command(
    OUTPUT ${name}.cpp
    COMMAND "${CMAKE_COMMAND}" -DNAME=${name} "-DINPUTS=${inputs}" -DOUTPUT=${name}.cpp
            -P "${CMAKE_CURRENT_SOURCE_DIR}/html/embed.cmake"
    DEPENDS html/embed.cmake ${inputs} VERBATIM)
  target_sources(ranksan_reports PRIVATE ${name}.cpp)
endfunction()

embed_assets(kPageMarkup page.html)
embed_assets(kPageStyle page.css finding.css pictures.css comparison.css timeline.css suite.css bisect.css)
# The scripts are joined into one module, in this order.
embed_assets(kPageScript
  dom.js shell.js stacks.js wait_graph.js pictures.js comparison.js finding.js timeline_model.js timeline_paint.js timeline.js
  run.js suite.js tests.js bisect.js main.js)

if(RANKSAN_TESTS)
  add_subdirectory(tests)
endif()
