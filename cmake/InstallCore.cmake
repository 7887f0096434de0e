# Installs core as the package `ranksan`: cmake --install build --component core --prefix PREFIX

include(CMakePackageConfigHelpers)

# core fits one PyTorch build only, so the package records that build's paths.
get_target_property(torch_includes ranksan::torch INTERFACE_INCLUDE_DIRECTORIES)
get_target_property(torch_definitions ranksan::torch INTERFACE_COMPILE_DEFINITIONS)
get_target_property(torch_libraries ranksan::torch INTERFACE_LINK_LIBRARIES)
get_target_property(cuda_includes ranksan::cuda_headers INTERFACE_INCLUDE_DIRECTORIES)
list(REMOVE_ITEM torch_libraries ranksan::cuda_headers)
configure_file("${CMAKE_CURRENT_LIST_DIR}/ranksanConfig.cmake.in" ranksanConfig.cmake @ONLY)
write_basic_package_version_file(ranksanConfigVersion.cmake COMPATIBILITY SameMajorVersion)

# INSTALL_RPATH_USE_LINK_PATH would leave out a .venv inside the source tree.
get_filename_component(cuda_libraries "${TORCH_CUDART}" DIRECTORY)
set_target_properties(ranksan_core PROPERTIES EXPORT_NAME core INSTALL_RPATH "${TORCH_ROOT}/lib;${cuda_libraries}")

install(TARGETS ranksan_core EXPORT ranksanTargets LIBRARY DESTINATION lib COMPONENT core INCLUDES DESTINATION include)
install(DIRECTORY "${PROJECT_SOURCE_DIR}/core/include/ranksan" DESTINATION include COMPONENT core)
install(EXPORT ranksanTargets NAMESPACE ranksan:: DESTINATION lib/cmake/ranksan COMPONENT core)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/ranksanConfig.cmake" "${CMAKE_CURRENT_BINARY_DIR}/ranksanConfigVersion.cmake"
        DESTINATION lib/cmake/ranksan COMPONENT core)
