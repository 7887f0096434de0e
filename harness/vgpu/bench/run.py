#!/usr/bin/env python3
"""Virtual GPUs against the CPU: a training step (target: at most 1.1) and an all-reduce (at most 1.0 of Gloo's)."""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "conformance"))
from jobs import run_ranks  # noqa: E402

if __name__ == "__main__":
    for program, ranks in (("step.py", 1), ("step.py", 2), ("all_reduce.py", 2), ("all_reduce.py", 4)):
        print(run_ranks([str(HERE / program)], ranks, virtual=True), flush=True)
