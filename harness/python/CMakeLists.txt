file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" ranksan/*.py startup/*.py)
set(folder "${RANKSAN_LIB_DIR}/python")
ranksan_copy_files(ranksan_package "${folder}" ${files})

# The folder is installed whole, and a module whose source is gone could still be imported.
file(GLOB_RECURSE stale RELATIVE "${folder}" "${folder}/*")
list(REMOVE_ITEM stale ${files} ranksan/_version.py)
foreach(file IN LISTS stale)
  file(REMOVE "${folder}/${file}")
endforeach()
file(CONFIGURE OUTPUT "${folder}/ranksan/_version.py" CONTENT "__version__ = \"${PROJECT_VERSION}\"\n")

# pytest finds its plug-ins by the metadata that pip would have written.
set(metadata "${PROJECT_BINARY_DIR}/metadata/ranksan_checkout-0.dist-info")
file(CONFIGURE OUTPUT "${metadata}/METADATA" CONTENT "Metadata-Version: 2.1\nName: ranksan-checkout\nVersion: 0\n")
file(CONFIGURE OUTPUT "${metadata}/entry_points.txt" CONTENT "[pytest11]\nranksan = ranksan.pytest_plugin\n")

ranksan_add_pytest(python.package tests/test_package.py)
