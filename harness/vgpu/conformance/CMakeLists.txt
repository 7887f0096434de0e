# Linked to NVIDIA's own libraries, as libtorch is. The virtual ones come in by LD_PRELOAD.
ranksan_find_nvidia(nccl_library libnccl.so.2)
file(GLOB call_sources CONFIGURE_DEPENDS calls/*.cpp)
add_executable(ranksan_conformance ${call_sources})
target_link_libraries(ranksan_conformance PRIVATE
  ranksan::cupti "${TORCH_CUDART}" "${nccl_library}" Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(ranksan_conformance PRIVATE -O0)
set_target_properties(ranksan_conformance PROPERTIES
  UNITY_BUILD OFF RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/conformance")
if(NOT RANKSAN_TESTS)
  set_target_properties(ranksan_conformance PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

if(RANKSAN_TESTS)
  # A rehearsal of ci/gpu needs it after ci/setup.
  add_dependencies(product ranksan_conformance)
  ranksan_add_pytest(vgpu.conformance tests/test_conformance.py LABELS vgpu)
  ranksan_add_pytest(vgpu.ci_gpu tests/test_ci_gpu.py LABELS vgpu)
  ranksan_add_pytest(vgpu.hardware_fixtures tests/test_hardware_fixtures.py LABELS vgpu)
  # pytest exits with 0 when it has skipped everything.
  set_tests_properties(vgpu.hardware_fixtures PROPERTIES SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in ")
endif()
