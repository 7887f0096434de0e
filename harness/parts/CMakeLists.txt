file(GLOB_RECURSE python_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" python/*.py)
ranksan_copy_files(ranksan_parts_python "${RANKSAN_LIB_DIR}" ${python_files})
add_dependencies(ranksan ranksan_parts_python)

foreach(topic cache installed job_pytorch)
  ranksan_add_pytest(parts.${topic} tests/test_${topic}.py)
endforeach()

# The sources of the parts go with the program.
set(patterns cmake/* core/* harness/probe/* harness/vgpu/* harness/trace/*.hpp scenarios/*)
list(TRANSFORM patterns PREPEND "${PROJECT_SOURCE_DIR}/")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" ${patterns})
list(FILTER sources EXCLUDE REGEX "/(tests|bench|conformance|example|python|__pycache__)/|\\.py$")
list(APPEND sources CMakeLists.txt harness/parts/fit.hpp harness/parts/python/ranksan_parts/pytorch.py)
list(TRANSFORM sources PREPEND "${PROJECT_SOURCE_DIR}/" OUTPUT_VARIABLE inputs)
find_file(XXHASH_HEADER xxhash.h REQUIRED)
add_custom_command(
  OUTPUT "${RANKSAN_SHARE_DIR}/source/digest"
  COMMAND "${CMAKE_COMMAND}" "-DFROM=${PROJECT_SOURCE_DIR}" "-DTO=${RANKSAN_SHARE_DIR}/source" "-DSOURCES=${sources}"
          "-DPREBUILT=$<TARGET_FILE:ranksan_trace>;$<TARGET_FILE:scenario_common>;${XXHASH_HEADER}"
          -P "${CMAKE_CURRENT_SOURCE_DIR}/stage_sources.cmake"
  DEPENDS stage_sources.cmake ranksan_trace scenario_common ${inputs} VERBATIM)
add_custom_target(ranksan_parts_source ALL DEPENDS "${RANKSAN_SHARE_DIR}/source/digest")
