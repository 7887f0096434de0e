// Stands in for a header of NVIDIA's compiler, which the CUDA runtime's headers include and PyTorch does not install.
// RankSan compiles no device code, and for a host compiler only the alignments mean anything.
#pragma once

#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_align__(bytes) __align__(bytes)
#define __forceinline__ inline __attribute__((always_inline))

#define __CUDA_ARCH_HAS_FEATURE__(feature) 0

#define CUDARTAPI
#define CUDARTAPI_CDECL
#define __cudart_builtin__
#define __device__
#define __device_builtin__
#define __device_builtin_surface_type__
#define __device_builtin_texture_type__
#define __host__
#define __specialization_static
#define __tile__
#define __tile_builtin__
