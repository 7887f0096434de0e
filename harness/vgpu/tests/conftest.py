"""Puts virtual GPUs under this process's PyTorch. It never starts CUDA itself: each test forks its ranks."""

import ctypes
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "conformance"))
from jobs import PRELOAD

# Before libtorch is loaded, this is as good as LD_PRELOAD.
assert "torch" not in sys.modules, "run harness/vgpu/tests in a pytest process of their own"
ctypes.CDLL(str(PRELOAD), ctypes.RTLD_GLOBAL)
sys.path.insert(0, str(PRELOAD.parents[1] / "python"))
