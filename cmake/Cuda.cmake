# The CUDA, NCCL and CUPTI of a CUDA build of PyTorch. Included by Torch.cmake.

# Looks in this PyTorch's CUDA only, since headers of two major versions do not mix.
function(ranksan_look_for_nvidia result name)
  find_file(found "${name}" PATHS ${TORCH_CUDA_PREFIXES} PATH_SUFFIXES include include/cccl lib lib64
            NO_DEFAULT_PATH NO_CACHE)
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

function(ranksan_find_nvidia result name)
  ranksan_look_for_nvidia(path "${name}")
  if(NOT path AND name STREQUAL "nccl.h")
    find_file(path nccl.h NO_CACHE)  # Where CUDA is the system's, so is NCCL.
  endif()
  if(NOT path)
    message(FATAL_ERROR "${name} of CUDA ${TORCH_CUDA_MAJOR} is neither beside PyTorch nor in CUDA_HOME.")
  endif()
  set(${result} "${path}" PARENT_SCOPE)
endfunction()

foreach(header cuda_runtime_api.h cupti.h nccl.h)
  ranksan_find_nvidia(header_path ${header})
endforeach()
ranksan_find_nvidia(TORCH_CUDART libcudart.so.${TORCH_CUDA_MAJOR})
ranksan_find_nvidia(TORCH_CUPTI libcupti.so.${TORCH_CUDA_MAJOR})

set(cuda_includes "")
foreach(prefix IN LISTS TORCH_CUDA_PREFIXES)
  foreach(folder include include/cccl)
    if(IS_DIRECTORY "${prefix}/${folder}")
      list(APPEND cuda_includes "${prefix}/${folder}")
    endif()
  endforeach()
endforeach()
# PyTorch's wheels leave out headers that the runtime's headers include.
ranksan_look_for_nvidia(host_defines crt/host_defines.h)
ranksan_look_for_nvidia(target_header nv/target)
if(NOT host_defines OR NOT target_header)
  list(APPEND cuda_includes "${CMAKE_CURRENT_LIST_DIR}/cuda-stand-ins")
endif()

# PyTorch has had two implementations of NCCL groups, and some versions have both.
set(TORCH_NCCL_BACKENDS "")
if(EXISTS "${TORCH_INCLUDE}/torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp")
  list(APPEND TORCH_NCCL_BACKENDS nccl)
endif()
if(EXISTS "${TORCH_INCLUDE}/torch/csrc/distributed/c10d/nccl2/WorkNCCL.hpp")
  list(APPEND TORCH_NCCL_BACKENDS nccl2)
endif()
if(NOT TORCH_NCCL_BACKENDS)
  message(FATAL_ERROR "PyTorch ${TORCH_VERSION} has no NCCL back end that this RankSan knows: upgrade RankSan.")
endif()

add_library(ranksan::cuda_headers INTERFACE IMPORTED GLOBAL)
target_include_directories(ranksan::cuda_headers INTERFACE ${cuda_includes})

add_library(ranksan::cupti INTERFACE IMPORTED GLOBAL)
target_link_libraries(ranksan::cupti INTERFACE ranksan::cuda_headers "${TORCH_CUPTI}")
