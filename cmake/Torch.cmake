# Finds libtorch, CUDA, NCCL and CUPTI by asking Python. find_package(Torch) would demand a CUDA
# toolkit, and silently use one that happens to be installed.
#
#   ranksan::cuda_headers  NVIDIA's headers, no library
#   ranksan::torch         libtorch with CUDA, NCCL and Gloo, and the CUDA runtime
#   ranksan::cupti         the CUPTI that PyTorch ships

set(RANKSAN_PYTHON "${PROJECT_SOURCE_DIR}/.venv/bin/python" CACHE FILEPATH "The Python whose PyTorch to build against")
execute_process(
  COMMAND "${RANKSAN_PYTHON}" "${CMAKE_CURRENT_LIST_DIR}/torch_paths.py"
  OUTPUT_VARIABLE torch_paths
  RESULT_VARIABLE torch_status)
if(NOT torch_status EQUAL 0)
  message(FATAL_ERROR "No usable PyTorch in ${RANKSAN_PYTHON}. Run ci/setup, or set RANKSAN_PYTHON.")
endif()
foreach(key version root cuda_major cuda_prefixes cxx11_abi python_include python_version)
  string(TOUPPER "${key}" name)
  string(JSON TORCH_${name} GET "${torch_paths}" ${key})
endforeach()
message(STATUS "PyTorch ${TORCH_VERSION} in ${TORCH_ROOT}")

set(cuda_includes "")
foreach(prefix IN LISTS TORCH_CUDA_PREFIXES)
  foreach(folder include include/cccl)
    if(IS_DIRECTORY "${prefix}/${folder}")
      list(APPEND cuda_includes "${prefix}/${folder}")
    endif()
  endforeach()
endforeach()

# Looks beside PyTorch only.
function(ranksan_find_nvidia result name)
  find_file(found "${name}" PATHS ${TORCH_CUDA_PREFIXES} PATH_SUFFIXES include lib NO_DEFAULT_PATH NO_CACHE)
  if(NOT found)
    message(FATAL_ERROR "${name} is not installed beside PyTorch. See 'Your own PyTorch' in docs/building.md.")
  endif()
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

foreach(header cuda_runtime_api.h crt/host_defines.h nv/target cupti.h nccl.h)
  ranksan_find_nvidia(header_path ${header})
endforeach()
ranksan_find_nvidia(TORCH_CUDART libcudart.so.${TORCH_CUDA_MAJOR})
ranksan_find_nvidia(TORCH_CUPTI libcupti.so.${TORCH_CUDA_MAJOR})

add_library(ranksan::cuda_headers INTERFACE IMPORTED GLOBAL)
target_include_directories(ranksan::cuda_headers INTERFACE ${cuda_includes})

add_library(ranksan::cupti INTERFACE IMPORTED GLOBAL)
target_link_libraries(ranksan::cupti INTERFACE ranksan::cuda_headers "${TORCH_CUPTI}")

add_library(ranksan::torch INTERFACE IMPORTED GLOBAL)
target_include_directories(ranksan::torch INTERFACE
  "${TORCH_ROOT}/include" "${TORCH_ROOT}/include/torch/csrc/api/include")
target_compile_definitions(ranksan::torch INTERFACE
  USE_DISTRIBUTED USE_C10D_NCCL USE_C10D_GLOO _GLIBCXX_USE_CXX11_ABI=${TORCH_CXX11_ABI})
# libtorch_cuda registers its kernels when it is loaded, whether or not a symbol of it is used.
target_link_libraries(ranksan::torch INTERFACE
  ranksan::cuda_headers
  "-Wl,--push-state,--no-as-needed" "${TORCH_ROOT}/lib/libtorch_cuda.so" "-Wl,--pop-state"
  "${TORCH_ROOT}/lib/libtorch_cpu.so" "${TORCH_ROOT}/lib/libc10_cuda.so" "${TORCH_ROOT}/lib/libc10.so"
  "${TORCH_CUDART}")
