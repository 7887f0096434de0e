ranksan_add_gtest(vgpu_test SOURCES runtime_test.cpp nccl_test.cpp LIBRARIES ranksan_vgpu_cuda ranksan_vgpu_machine)
# The whole folder in one process, which imports torch once and forks for each test.
ranksan_add_pytest(vgpu_pytorch . LABELS vgpu)
