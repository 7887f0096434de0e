# The sources of the parts go with the program.
set(patterns cmake/* core/* harness/probe/* harness/vgpu/* harness/trace/*.hpp harness/races/*.hpp
    harness/os/descriptor.hpp harness/os/disks.hpp scenarios/*)
list(TRANSFORM patterns PREPEND "${PROJECT_SOURCE_DIR}/")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" ${patterns})
list(FILTER sources EXCLUDE REGEX "/(tests|bench|conformance|example|__pycache__)/|\\.py$")
list(APPEND sources CMakeLists.txt harness/install/fit.hpp harness/install/own_python.hpp
     harness/python/ranksan/install/pytorch.py)
list(TRANSFORM sources PREPEND "${PROJECT_SOURCE_DIR}/" OUTPUT_VARIABLE inputs)
find_file(XXHASH_HEADER xxhash.h REQUIRED)
set(script "${PROJECT_SOURCE_DIR}/harness/install/stage_sources.cmake")
add_custom_command(
  OUTPUT "${RANKSAN_SHARE_DIR}/source/digest"
  COMMAND "${CMAKE_COMMAND}" "-DFROM=${PROJECT_SOURCE_DIR}" "-DTO=${RANKSAN_SHARE_DIR}/source" "-DSOURCES=${sources}"
          "-DPREBUILT=$<TARGET_FILE:ranksan_trace>;$<TARGET_FILE:ranksan_races>;$<TARGET_FILE:scenario_common>;${XXHASH_HEADER}"
          -P "${script}"
  DEPENDS "${script}" ranksan_trace ranksan_races scenario_common ${inputs} VERBATIM)
add_custom_target(ranksan_parts_source ALL DEPENDS "${RANKSAN_SHARE_DIR}/source/digest")
