set(vgpu_dir "${RANKSAN_LIB_DIR}/vgpu")
set(exports "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

add_library(ranksan_vgpu_machine STATIC runtime/machine.cpp)

add_library(ranksan_vgpu_nvml SHARED nvml/nvml.cpp nvml/readings.cpp)
set_target_properties(ranksan_vgpu_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY "${vgpu_dir}" LINK_DEPENDS "${exports}")
target_link_libraries(ranksan_vgpu_nvml PRIVATE ranksan_vgpu_machine ranksan::cuda_headers ${CMAKE_DL_LIBS})
target_link_options(ranksan_vgpu_nvml PRIVATE "LINKER:--version-script=${exports}")

# Preloaded into every process of a job, so it must not link libtorch. It takes the driver's name, which
# keeps a real driver out of the process.
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*.cpp nccl/*.cpp)
list(FILTER runtime_sources EXCLUDE REGEX "/machine\\.cpp$")
add_library(ranksan_vgpu_cuda SHARED ${runtime_sources})
set_target_properties(ranksan_vgpu_cuda PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY "${vgpu_dir}" LINK_DEPENDS "${exports}")
target_link_libraries(ranksan_vgpu_cuda PUBLIC ranksan::cuda_headers
  PRIVATE ranksan_vgpu_machine Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(ranksan_vgpu_cuda PRIVATE "LINKER:--version-script=${exports}" LINKER:-Bsymbolic-functions LINKER:-z,defs)
# NVML comes along, by an RPATH that LD_LIBRARY_PATH cannot override, so that a later dlopen finds it by its name.
target_link_libraries(ranksan_vgpu_cuda PRIVATE -Wl,--push-state,--no-as-needed ranksan_vgpu_nvml -Wl,--pop-state)
target_link_options(ranksan_vgpu_cuda PRIVATE LINKER:--disable-new-dtags)
set_target_properties(ranksan_vgpu_cuda PROPERTIES BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH "$ORIGIN")
# For PyTorch's header-only 8- and 16-bit floats.
target_include_directories(ranksan_vgpu_cuda SYSTEM PRIVATE "${TORCH_INCLUDE}")
set_source_files_properties(nccl/reduction.cpp PROPERTIES COMPILE_OPTIONS -O3)

file(GLOB operator_sources CONFIGURE_DEPENDS operators/*.cpp)
add_library(ranksan_vgpu_operators MODULE ${operator_sources})
set_target_properties(ranksan_vgpu_operators PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${vgpu_dir}" CXX_VISIBILITY_PRESET hidden)
target_link_libraries(ranksan_vgpu_operators PRIVATE ranksan_vgpu_cuda ranksan::torch)
target_compile_definitions(ranksan_vgpu_operators PRIVATE AT_PER_OPERATOR_HEADERS)
ranksan_precompile(ranksan_vgpu_operators <ATen/core/Tensor.h> <ATen/core/dispatch/Dispatcher.h>)
target_link_options(ranksan_vgpu_operators PRIVATE LINKER:-z,defs)

ranksan_install_part(vgpu lib/ranksan/vgpu ranksan_vgpu_nvml ranksan_vgpu_cuda ranksan_vgpu_operators)

if(RANKSAN_PROGRAM)
  add_custom_target(ranksan_vgpu)
  add_dependencies(ranksan_vgpu ranksan_vgpu_cuda ranksan_vgpu_operators ranksan_package)
  add_dependencies(benchmarks ranksan_vgpu)
  add_subdirectory(conformance)
  add_subdirectory(tests)
endif()
