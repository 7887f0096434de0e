find_package(tomlplusplus REQUIRED)

ranksan_add_folder(suite SUBFOLDERS pytest USES compare PRIVATE tomlplusplus::tomlplusplus nlohmann_json::nlohmann_json)

ranksan_add_pytest(suite.test tests/test_suite.py)
ranksan_add_pytest(suite.plugin tests/test_plugin.py)
ranksan_add_pytest(suite.gpus tests/test_gpus.py)
if(RANKSAN_TESTS)
  set_property(TEST suite.plugin APPEND PROPERTY ENVIRONMENT
    "PYTHONPATH=${RANKSAN_LIB_DIR}/python:${PROJECT_BINARY_DIR}/metadata")
  add_library(mock_driver MODULE tests/mock_driver.cpp)
  set_target_properties(mock_driver PROPERTIES
    OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/mock-driver")
endif()
