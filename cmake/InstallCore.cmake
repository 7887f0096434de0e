# Installs core as the package `ranksan`: cmake --install build --component core --prefix PREFIX

include(CMakePackageConfigHelpers)

configure_file("${CMAKE_CURRENT_LIST_DIR}/ranksanConfig.cmake.in" ranksanConfig.cmake @ONLY)
write_basic_package_version_file(ranksanConfigVersion.cmake COMPATIBILITY SameMajorVersion)
set_target_properties(ranksan_core PROPERTIES EXPORT_NAME core)

install(TARGETS ranksan_core EXPORT ranksanTargets LIBRARY DESTINATION lib COMPONENT core INCLUDES DESTINATION include)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/core/include/ranksan" DESTINATION include COMPONENT core)
install(EXPORT ranksanTargets NAMESPACE ranksan:: DESTINATION lib/cmake/ranksan COMPONENT core)
# The package finds libtorch as the build did, so it holds no path to it.
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/ranksanConfig.cmake" "${CMAKE_CURRENT_BINARY_DIR}/ranksanConfigVersion.cmake"
              "${CMAKE_CURRENT_LIST_DIR}/Torch.cmake" "${CMAKE_CURRENT_LIST_DIR}/Cuda.cmake" "${RANKSAN_PYTORCH_SCRIPT}"
        DESTINATION lib/cmake/ranksan COMPONENT core)
install(DIRECTORY "${CMAKE_CURRENT_LIST_DIR}/cuda-stand-ins" DESTINATION lib/cmake/ranksan COMPONENT core)
install(FILES "${RANKSAN_LIB_DIR}/built-with" DESTINATION lib/ranksan COMPONENT core OPTIONAL)
