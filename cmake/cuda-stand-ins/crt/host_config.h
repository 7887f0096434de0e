// Stands in for the header with which NVIDIA's compiler checks its host compiler. See host_defines.h.
#pragma once
