find_package(nlohmann_json REQUIRED)

add_library(ranksan_doctor STATIC diagnosis.cpp machine.cpp)
target_link_libraries(ranksan_doctor PUBLIC ranksan_supervisor nlohmann_json::nlohmann_json)
target_compile_options(ranksan_doctor PRIVATE -O0)

ranksan_add_gtest(doctor_test SOURCES tests/diagnosis_test.cpp LIBRARIES ranksan_doctor)
ranksan_add_pytest(doctor.command tests/test_doctor.py)
