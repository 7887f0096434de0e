add_library(ranksan_probe_headers INTERFACE)
ranksan_own_headers(ranksan_probe_headers . ../install/fit.hpp ../install/own_python.hpp)

function(ranksan_load_into_jobs)
  foreach(target IN LISTS ARGN)
    target_link_libraries(${target} PRIVATE ranksan_probe_headers)
    set_target_properties(${target} PROPERTIES
      LIBRARY_OUTPUT_DIRECTORY "${RANKSAN_LIB_DIR}" CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  endforeach()
endfunction()

if(RANKSAN_PROGRAM)
  add_library(ranksan_preload MODULE preload/children.cpp preload/files.cpp preload/preload.cpp)
  # It must not bring a C++ runtime into a job that has its own.
  target_compile_options(ranksan_preload PRIVATE -fno-exceptions)
  target_link_options(ranksan_preload PRIVATE -Wl,--as-needed)
  set_target_properties(ranksan_preload PROPERTIES UNITY_BUILD OFF)
  ranksan_load_into_jobs(ranksan_preload)
endif()

if(NOT "probe" IN_LIST RANKSAN_PARTS)
  return()
endif()

add_library(ranksan_python MODULE runtime/python_calls.cpp runtime/python_frames.cpp)
target_include_directories(ranksan_python SYSTEM PRIVATE "${TORCH_PYTHON_INCLUDE}")
# One file must include Python.h first, as a part of the interpreter.
set_target_properties(ranksan_python PROPERTIES UNITY_BUILD OFF OUTPUT_NAME "ranksan_python${TORCH_PYTHON_VERSION}")

add_library(ranksan_probe_base OBJECT
  runtime/call_site.cpp runtime/exits.cpp runtime/patches.cpp runtime/recorder.cpp runtime/starvation.cpp
  runtime/threads.cpp c10d/expiry.cpp c10d/groups.cpp files/opens.cpp files/order.cpp numerics/host_sketch.cpp
  training/schedule.cpp training/steps.cpp training/traffic.cpp)
target_compile_definitions(ranksan_probe_base PRIVATE RANKSAN_TORCH_VERSION="${TORCH_VERSION}")
target_link_libraries(ranksan_probe_base PUBLIC ranksan_trace Threads::Threads)

add_library(ranksan_probe MODULE
  c10d/completion.cpp c10d/operators.cpp c10d/store_waits.cpp c10d/tap.cpp c10d/timeouts.cpp
  numerics/cpp_jobs.cpp numerics/measures.cpp numerics/perturbation.cpp numerics/randomness.cpp
  numerics/step_recorder.cpp
  training/cpp_hooks.cpp training/draws.cpp training/fingerprints.cpp training/models.cpp training/non_finite.cpp
  training/samples.cpp training/values.cpp)
set_source_files_properties(training/values.cpp PROPERTIES COMPILE_OPTIONS "-ftree-vectorize;-fvect-cost-model=dynamic")
target_link_libraries(ranksan_probe PRIVATE ranksan_probe_base ranksan::torch)

if(TORCH_CUDA_MAJOR)
  target_sources(ranksan_probe_base PRIVATE cuda/cupti_tracer.cpp cuda/gpus.cpp cuda/kernel_tracer.cpp cuda/syncs.cpp
    races/feed.cpp races/runtime_calls.cpp)
  # Last, since nccl.h brings templates that overload the runtime's functions.
  target_sources(ranksan_probe_base PRIVATE races/nccl_calls.cpp)
  target_sources(ranksan_probe PRIVATE c10d/completion_nccl.cpp cuda/arrivals.cpp cuda/fingerprints.cpp
    cuda/producers.cpp cuda/streams.cpp races/allocators.cpp races/operators.cpp)
  target_link_libraries(ranksan_probe_base PUBLIC ranksan::cupti ranksan_races)
  list(TRANSFORM TORCH_NCCL_BACKENDS REPLACE ".+" "c10d/\\0_work.cpp" OUTPUT_VARIABLE work_sources)
  target_sources(ranksan_probe PRIVATE ${work_sources})
  set_source_files_properties(c10d/nccl2_work.cpp PROPERTIES COMPILE_OPTIONS -fno-access-control)
  ranksan_precompile(ranksan_probe pch.hpp)
else()
  target_sources(ranksan_probe PRIVATE cuda/without_cuda.cpp)
  ranksan_precompile(ranksan_probe
    <ATen/core/dispatch/Dispatcher.h> <torch/csrc/autograd/engine.h> <torch/csrc/distributed/c10d/ProcessGroup.hpp>)
endif()

# Last, since they bring whole namespaces into the global one. The names of numerics/ are those of training/ too.
target_sources(ranksan_probe PRIVATE check_exports.cpp exports.cpp numerics/exports.cpp)
set_source_files_properties(numerics/exports.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

ranksan_load_into_jobs(ranksan_python ranksan_probe_base ranksan_probe)
ranksan_install_part(probe lib/ranksan ranksan_python ranksan_probe)

if(RANKSAN_TESTS)
  add_library(capture_spy MODULE tests/capture_spy.cpp)
  target_link_libraries(capture_spy PRIVATE ranksan::cuda_headers)

  # This gives the file an entry for clang-tidy.
  add_library(probe_without_cuda OBJECT EXCLUDE_FROM_ALL cuda/without_cuda.cpp)
  target_link_libraries(probe_without_cuda PRIVATE ranksan_probe_headers ranksan_trace ranksan::torch)

  add_executable(plain_libtorch_job tests/plain_libtorch_job.cpp)
  target_link_libraries(plain_libtorch_job PRIVATE ranksan::torch)
  target_compile_options(plain_libtorch_job PRIVATE -O0 -g1)
  # The wheel lacks Gloo's headers, for which core has stand-ins.
  target_include_directories(plain_libtorch_job PRIVATE "${PROJECT_BINARY_DIR}/core/stand-ins" "${PROJECT_SOURCE_DIR}/core/src")
endif()
ranksan_add_gtest(traffic_test SOURCES tests/traffic_test.cpp training/traffic.cpp LIBRARIES ranksan_probe_headers ranksan_trace)
foreach(topic collectives cupti deaths draws files harmless launchers layouts long_runs non_finite races rendezvous
        stragglers timeouts training)
  ranksan_add_pytest(probe.${topic} tests/test_${topic}.py)
endforeach()
ranksan_add_benchmark(collective_bench SOURCES bench/collective_bench.cpp LIBRARIES ranksan::torch)
if(TARGET collective_bench)
  target_link_libraries(collective_bench PRIVATE ranksan_probe_headers ranksan_trace)
  target_compile_definitions(collective_bench PRIVATE RANKSAN_PROBE="$<TARGET_FILE:ranksan_probe>")
endif()
