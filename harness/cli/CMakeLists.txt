find_package(CLI11 REQUIRED)

add_executable(ranksan attach_command.cpp bisect_commands.cpp commands.cpp compare_command.cpp doctor_command.cpp main.cpp)
ranksan_own_headers(ranksan)
target_compile_definitions(ranksan PRIVATE RANKSAN_VERSION="${PROJECT_VERSION}")
target_link_libraries(ranksan PRIVATE ranksan_attach ranksan_bisect ranksan_doctor ranksan_suite CLI11::CLI11)
# It only passes the work on, so optimising it would only slow the build.
target_compile_options(ranksan PRIVATE -O0)
set_target_properties(ranksan PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${RANKSAN_BIN_DIR}")
