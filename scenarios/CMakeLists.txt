# Each folder with a scenario.toml is a scenario. Its files are copied beside the program built from its train.cpp.

if(RANKSAN_PROGRAM)
  find_package(CLI11 REQUIRED)
  add_library(scenario_common STATIC common/program.cpp)
  target_include_directories(scenario_common PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
  target_link_libraries(scenario_common PRIVATE CLI11::CLI11)
  target_compile_options(scenario_common PRIVATE -O0)
endif()
if(TARGET ranksan_core)
  ranksan_install_part(scenarios share/ranksan/scenarios)
  install(TARGETS ranksan_core DESTINATION lib COMPONENT scenarios)
  install(FILES common/toy.hpp DESTINATION share/ranksan/scenarios/common COMPONENT scenarios)
  ranksan_copy_files(scenario_common_files "${RANKSAN_SHARE_DIR}/scenarios" common/toy.hpp)
  add_dependencies(product ranksan_core scenario_common_files)
elseif(NOT RANKSAN_PROGRAM)
  return()
endif()

add_custom_target(scenarios)
file(GLOB manifests CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */scenario.toml)
foreach(manifest IN LISTS manifests)
  get_filename_component(name "${manifest}" DIRECTORY)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "${name}/*")
  list(FILTER files EXCLUDE REGEX "/__pycache__/")
  ranksan_copy_files(scenario_${name}_files "${RANKSAN_SHARE_DIR}/scenarios" ${files})
  add_dependencies(scenarios scenario_${name}_files)

  file(STRINGS "${manifest}" needs_gpus REGEX "^gpus *= *[1-9]")
  if(TARGET ranksan_core AND "${name}/train.cpp" IN_LIST files AND (TORCH_CUDA_MAJOR OR NOT needs_gpus))
    add_executable(scenario_${name} "${name}/train.cpp")
    ranksan_use_core(scenario_${name})
    target_link_libraries(scenario_${name} PRIVATE scenario_common)
    # Findings name source lines, so keep the line tables and every frame.
    target_compile_options(scenario_${name} PRIVATE -g1 $<IF:$<BOOL:${RANKSAN_PROGRAM}>,-O1,-O0>
      -fno-optimize-sibling-calls)
    # They name the copies beside the program, which move with it. ccache gives the compiler relative paths.
    file(RELATIVE_PATH relative "${PROJECT_BINARY_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}")
    target_compile_options(scenario_${name} PRIVATE "-fdebug-prefix-map=${PROJECT_BINARY_DIR}=."
      "-fdebug-prefix-map=${CMAKE_CURRENT_SOURCE_DIR}=.." "-fdebug-prefix-map=${relative}=.."
      "-fdebug-prefix-map=${CMAKE_CURRENT_SOURCE_DIR}/${name}=." "-fdebug-prefix-map=${relative}/${name}=.")
    set_target_properties(scenario_${name} PROPERTIES
      OUTPUT_NAME train RUNTIME_OUTPUT_DIRECTORY "${RANKSAN_SHARE_DIR}/scenarios/${name}"
      INSTALL_RPATH "$ORIGIN/../../../../lib")
    add_dependencies(scenarios scenario_${name})
    install(TARGETS scenario_${name} DESTINATION share/ranksan/scenarios/${name} COMPONENT scenarios)
    install(FILES ${files} DESTINATION share/ranksan/scenarios/${name} COMPONENT scenarios)
  endif()

  if(RANKSAN_TESTS AND TARGET ranksan)
    add_test(NAME scenario.${name} COMMAND ranksan test --out "${PROJECT_BINARY_DIR}/scenario-results/${name}" ${name})
    set_tests_properties(scenario.${name} PROPERTIES LABELS scenario FIXTURES_SETUP scenario_results TIMEOUT 600)
  endif()
endforeach()
