# Installs all that needs no PyTorch, as the component `program`. A wheel spreads it over its environment's prefix,
# so pip gives the same layout as `cmake --install`.

set(prefix ".")
if(SKBUILD)
  set(prefix "${SKBUILD_DATA_DIR}")
endif()

add_dependencies(product ranksan ranksan_preload ranksan_sharing ranksan_package ranksan_parts_source scenarios)
install(TARGETS ranksan DESTINATION "${prefix}/bin" COMPONENT program)
install(TARGETS ranksan_preload ranksan_sharing ranksan_keep_python_path
        DESTINATION "${prefix}/lib/ranksan" COMPONENT program)
install(DIRECTORY "${RANKSAN_LIB_DIR}/python" DESTINATION "${prefix}/lib/ranksan" COMPONENT program
        PATTERN __pycache__ EXCLUDE)
if(SKBUILD)
  # For `import ranksan`. Jobs get the copy above, which the program finds without knowing a Python.
  install(DIRECTORY "${RANKSAN_LIB_DIR}/python/ranksan" DESTINATION . COMPONENT program PATTERN __pycache__ EXCLUDE)
endif()
install(DIRECTORY "${RANKSAN_SHARE_DIR}/source" "${RANKSAN_SHARE_DIR}/licenses"
        DESTINATION "${prefix}/share/ranksan" COMPONENT program)
install(DIRECTORY "${RANKSAN_SHARE_DIR}/scenarios" DESTINATION "${prefix}/share/ranksan" COMPONENT program
        USE_SOURCE_PERMISSIONS PATTERN __pycache__ EXCLUDE PATTERN fit EXCLUDE PATTERN train EXCLUDE)

if(RANKSAN_PARTS)
  # Only a guess at where to find a PyTorch, for when nothing else names one.
  file(WRITE "${RANKSAN_LIB_DIR}/built-with" "${RANKSAN_PYTHON}")
  install(FILES "${RANKSAN_LIB_DIR}/built-with" DESTINATION lib/ranksan COMPONENT program)

  # py-spy is one file, and needs no Python. With a wheel, pip installs it.
  get_filename_component(python_folder "${RANKSAN_PYTHON}" DIRECTORY)
  if(EXISTS "${python_folder}/py-spy")
    file(COPY "${python_folder}/py-spy" DESTINATION "${RANKSAN_LIB_DIR}" FOLLOW_SYMLINK_CHAIN)
    install(PROGRAMS "${python_folder}/py-spy" DESTINATION lib/ranksan COMPONENT program)
  endif()
endif()
