# Compiler settings that every part shares.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# -O3 doubles the time that libtorch's templates take to compile.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

# Most of a file's time goes to headers and templates that its neighbours have too. A target is one unit, and not several
# batches, so that which names can clash does not depend on the number of files.
option(CMAKE_UNITY_BUILD "Compile each library as one file: quicker from nothing, and slower after an edit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      "${CMAKE_COMMAND}" -E env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}"
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime "${CCACHE}")
endif()

# The build tree is laid out like an installation, so `ranksan` finds its parts relative to itself.
set(RANKSAN_BIN_DIR "${PROJECT_BINARY_DIR}/bin")
set(RANKSAN_LIB_DIR "${PROJECT_BINARY_DIR}/lib/ranksan")
set(RANKSAN_SHARE_DIR "${PROJECT_BINARY_DIR}/share/ranksan")
