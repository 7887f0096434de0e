# What the parts share. A part (probe, vgpu or scenarios) fits one PyTorch, and is installed as a component.

# ranksan_install_part(PART FOLDER [TARGET...]): FOLDER is relative to the prefix. Its file `fit` names the PyTorch,
# for harness/install/fit.hpp and for ranksan/install/cache.py.
function(ranksan_install_part part folder)
  file(SIZE "${TORCH_ROOT}/lib/libtorch_cpu.so" libtorch_size)
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/${folder}/fit" CONTENT "${libtorch_size} ${TORCH_IDENTITY}\n")
  install(FILES "${PROJECT_BINARY_DIR}/${folder}/fit" DESTINATION "${folder}" COMPONENT ${part})
  if(ARGN)
    install(TARGETS ${ARGN} DESTINATION "${folder}" COMPONENT ${part})
    add_dependencies(product ${ARGN})
  endif()
endfunction()

# One that an earlier configuration wrote would vouch for a part that is no longer built.
foreach(folder lib/ranksan lib/ranksan/vgpu share/ranksan/scenarios)
  file(REMOVE "${PROJECT_BINARY_DIR}/${folder}/fit")
endforeach()

# These come compiled, so that a first use needs none of the libraries that the program is built with.
if(NOT RANKSAN_PROGRAM)
  foreach(library ranksan_trace ranksan_races scenario_common)
    add_library(${library} STATIC IMPORTED)
    set_target_properties(${library} PROPERTIES IMPORTED_LOCATION "${PROJECT_SOURCE_DIR}/prebuilt/lib${library}.a")
  endforeach()
  target_include_directories(ranksan_trace INTERFACE "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/prebuilt")
  target_compile_definitions(ranksan_trace INTERFACE XXH_INLINE_ALL)
  target_include_directories(scenario_common INTERFACE "${PROJECT_SOURCE_DIR}/scenarios")
endif()
