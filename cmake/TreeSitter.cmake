# The static library tree_sitter, with the grammars of Python and C++. Debian packages no grammar, so pip fetches the
# source archives that tree-sitter.txt pins, unless RANKSAN_DOWNLOADS has them.

set(RANKSAN_DOWNLOADS "${PROJECT_BINARY_DIR}/downloads" CACHE PATH "The source archives of cmake/tree-sitter.txt")
set(requirements "${CMAKE_CURRENT_LIST_DIR}/tree-sitter.txt")
set(unpacked "${PROJECT_BINARY_DIR}/tree-sitter")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${requirements}")

function(download_tree_sitter)
  message(STATUS "Downloading tree-sitter with pip")
  find_program(Python_EXECUTABLE python3 REQUIRED)
  # A wheel's build hides the Python's own pip, through PYTHONPATH, and there may be none.
  set(clean "${CMAKE_COMMAND}" -E env --unset=PYTHONPATH)
  execute_process(COMMAND ${clean} "${Python_EXECUTABLE}" -m venv "${unpacked}/pip" RESULT_VARIABLE status)
  if(status EQUAL 0)
    execute_process(RESULT_VARIABLE status COMMAND ${clean} "${unpacked}/pip/bin/python" -m pip download --quiet
                    --disable-pip-version-check --no-deps -r "${requirements}" -d "${RANKSAN_DOWNLOADS}")
  endif()
  file(REMOVE_RECURSE "${unpacked}/pip")
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "pip could not download tree-sitter. Install python3-venv, or run `pip download --no-deps "
                        "-r cmake/tree-sitter.txt -d FOLDER` where there is a network and set RANKSAN_DOWNLOADS=FOLDER.")
  endif()
endfunction()

# Sets NAME_source to the folder of each.
file(STRINGS "${requirements}" pins REGEX "^tree-sitter")
foreach(pin IN LISTS pins)
  string(REGEX MATCH "^(.+)==(.+) --hash=sha256:(.+)$" pin "${pin}")
  set(version "${CMAKE_MATCH_2}")
  set(expected "${CMAKE_MATCH_3}")
  string(REPLACE "-" "_" name "${CMAKE_MATCH_1}")
  # An archive's name may have either sign.
  string(REPLACE "_" "[-_]" stem "${name}-${version}")
  file(GLOB ${name}_source "${unpacked}/${stem}")
  if(${name}_source)
    continue()
  endif()
  file(GLOB archive "${RANKSAN_DOWNLOADS}/${stem}.tar.gz")
  if(NOT archive)
    download_tree_sitter()
    file(GLOB archive "${RANKSAN_DOWNLOADS}/${stem}.tar.gz")
  endif()
  file(SHA256 "${archive}" hash)
  if(NOT hash STREQUAL expected)
    message(FATAL_ERROR "${archive} is not the file that cmake/tree-sitter.txt pins: remove it.")
  endif()
  file(ARCHIVE_EXTRACT INPUT "${archive}" DESTINATION "${unpacked}")
  file(GLOB ${name}_source "${unpacked}/${stem}")
endforeach()

set(runtime "${tree_sitter_source}/tree_sitter/core/lib")
# The grammars' archives lack the runtime's private headers, which they include as tree_sitter/NAME.
file(COPY "${runtime}/src/alloc.h" "${runtime}/src/array.h" "${runtime}/src/parser.h" "${runtime}/src/ts_assert.h"
     DESTINATION "${unpacked}/include/tree_sitter")
add_library(tree_sitter STATIC "${runtime}/src/lib.c"
  "${tree_sitter_cpp_source}/src/parser.c" "${tree_sitter_cpp_source}/src/scanner.c"
  "${tree_sitter_python_source}/src/parser.c" "${tree_sitter_python_source}/src/scanner.c")
target_include_directories(tree_sitter SYSTEM PUBLIC "${runtime}/include" PRIVATE "${runtime}/src" "${unpacked}/include")
target_compile_options(tree_sitter PRIVATE -O2 -w)
set_target_properties(tree_sitter PROPERTIES UNITY_BUILD OFF)

foreach(name tree_sitter tree_sitter_cpp tree_sitter_python)
  configure_file("${${name}_source}/LICENSE" "${RANKSAN_SHARE_DIR}/licenses/${name}" COPYONLY)
endforeach()
configure_file("${runtime}/src/unicode/LICENSE" "${RANKSAN_SHARE_DIR}/licenses/tree_sitter_unicode" COPYONLY)
