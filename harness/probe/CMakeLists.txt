file(SIZE "${TORCH_ROOT}/lib/libtorch_cpu.so" libtorch_size)

add_library(ranksan_preload MODULE preload.cpp)
target_compile_definitions(ranksan_preload PRIVATE
  RANKSAN_LIBTORCH_SIZE=${libtorch_size} RANKSAN_TORCH_VERSION="${TORCH_VERSION}")
# It must not bring a C++ runtime into a job that has its own.
target_compile_options(ranksan_preload PRIVATE -fno-exceptions)
target_link_options(ranksan_preload PRIVATE -Wl,--as-needed)

add_library(ranksan_python MODULE python_calls.cpp python_frames.cpp)
target_include_directories(ranksan_python SYSTEM PRIVATE "${TORCH_PYTHON_INCLUDE}")
set_target_properties(ranksan_python PROPERTIES OUTPUT_NAME "ranksan_python${TORCH_PYTHON_VERSION}")

add_library(ranksan_probe_base OBJECT
  call_site.cpp cupti_tracer.cpp exits.cpp gpus.cpp groups.cpp recorder.cpp steps.cpp)
target_compile_definitions(ranksan_probe_base PRIVATE RANKSAN_TORCH_VERSION="${TORCH_VERSION}")
target_link_libraries(ranksan_probe_base PUBLIC ranksan_trace ranksan::cupti Threads::Threads)

add_library(ranksan_probe MODULE
  c10d_tap.cpp completion.cpp cpp_hooks.cpp exports.cpp fingerprints.cpp models.cpp operators.cpp)
target_link_libraries(ranksan_probe PRIVATE ranksan_probe_base ranksan::torch)
target_precompile_headers(ranksan_probe PRIVATE pch.hpp)

foreach(target ranksan_preload ranksan_python ranksan_probe_base ranksan_probe)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${RANKSAN_LIB_DIR}" CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endforeach()

file(GLOB_RECURSE python_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" python/*.py)
ranksan_copy_files(ranksan_probe_python "${RANKSAN_LIB_DIR}" ${python_files})

if(RANKSAN_TESTS)
  add_executable(plain_libtorch_job tests/plain_libtorch_job.cpp)
  target_link_libraries(plain_libtorch_job PRIVATE ranksan::torch)
  target_compile_options(plain_libtorch_job PRIVATE -O0 -g1)
  # The wheel lacks Gloo's headers, for which core has stand-ins.
  target_include_directories(plain_libtorch_job PRIVATE "${PROJECT_BINARY_DIR}/core/stand-ins" "${PROJECT_SOURCE_DIR}/core/src")
endif()
foreach(topic collectives deaths harmless launchers training)
  ranksan_add_pytest(probe.${topic} tests/test_${topic}.py)
endforeach()
ranksan_add_benchmark(collective_bench SOURCES bench/collective_bench.cpp LIBRARIES ranksan::torch)
if(TARGET collective_bench)
  target_include_directories(collective_bench PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_definitions(collective_bench PRIVATE RANKSAN_PROBE="$<TARGET_FILE:ranksan_probe>")
endif()
