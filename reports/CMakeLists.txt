find_package(nlohmann_json REQUIRED)
find_package(pugixml REQUIRED)

add_library(ranksan_reports STATIC
  console.cpp files.cpp github.cpp junit.cpp prose.cpp result_json.cpp stacks.cpp system.cpp text.cpp wording.cpp
  html/page.cpp html/pages.cpp)
target_link_libraries(ranksan_reports PUBLIC ranksan_findings PRIVATE nlohmann_json::nlohmann_json pugixml::pugixml)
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
embed_assets(kPageStyle page.css)
embed_assets(kPageScript main.js)
