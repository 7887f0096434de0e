ranksan_copy_files(ranksan_vgpu_python "${RANKSAN_LIB_DIR}/python" ranksan_vgpu.py)
