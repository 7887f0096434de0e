"""What looking for races costs on virtual GPUs, beside PyTorch's sanitizer.

Targets: a checked step takes at most 1.5 times an unchecked one, and adds at most a fifth of what the sanitizer adds.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
RANKSAN = Path(os.environ.get("RANKSAN_BUILD", HERE.parents[2] / "build")) / "bin/ranksan"
ROUNDS = 3


def run(width: int, steps: int, flag: str, **variables: str) -> list[float]:
    with tempfile.TemporaryDirectory() as out:
        command = [str(RANKSAN), "run", "--out", out, "--ranks", "2", "--virtual-gpus", "2", flag, "--"]
        command += [sys.executable, str(HERE / "job.py"), str(width), str(steps)]
        finished = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if not finished.stdout:
        sys.exit(finished.stderr)
    return list(map(float, finished.stdout.split()))


if __name__ == "__main__":
    for width in (16, 256):
        rounds = [
            (
                run(width, 100, "--no-check-races")[0],
                run(width, 100, "--check-races")[0],
                run(width, 20, "--no-check-races", TORCH_CUDA_SANITIZER="1")[0],
            )
            for _ in range(ROUNDS)
        ]
        plain, checked, peer = map(statistics.median, zip(*rounds, strict=True))
        print(f"Width {width}, {1000 * plain:.1f} ms a step: RankSan {checked / plain:.2f} times that", end=", ")
        print(
            f"the sanitizer {peer / plain:.2f}; RankSan adds {(checked - plain) / (peer - plain):.3f} of what it adds"
        )
    _, early, late = run(16, 3000, "--check-races")
    print(f"A rank's peak: {early / 1e6:.1f} MB after 300 steps, {late / 1e6:.1f} MB after 3,000")
