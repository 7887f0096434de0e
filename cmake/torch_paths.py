"""Print, as JSON, where this Python keeps PyTorch and NVIDIA's libraries."""

import json
import sys
import sysconfig
from pathlib import Path

import torch


def main() -> None:
    if torch.version.cuda is None:
        sys.exit(f"PyTorch {torch.__version__} is a CPU-only build; RankSan needs a CUDA build, even without a GPU")
    root = Path(torch.__file__).resolve().parent
    nvidia = root.parent / "nvidia"
    # CUDA 13 wheels share one folder, CUDA 12 wheels have one each, and conda uses the prefix.
    prefixes = [
        *(nvidia / name for name in ("cu13", "cuda_runtime", "cuda_cupti", "cuda_nvcc", "cuda_cccl", "nccl")),
        *(nvidia / name for name in ("cublas", "cusparse", "cusolver")),
        *Path(sys.prefix).glob("targets/*"),
    ]
    paths = {
        "version": torch.__version__,
        "root": str(root),
        "cuda_major": torch.version.cuda.split(".")[0],
        "cuda_prefixes": ";".join(str(prefix) for prefix in prefixes if prefix.is_dir()),
        "cxx11_abi": int(torch.compiled_with_cxx11_abi()),
        "python_include": sysconfig.get_path("include"),
        "python_version": sysconfig.get_python_version(),
    }
    print(json.dumps(paths))


if __name__ == "__main__":
    main()
