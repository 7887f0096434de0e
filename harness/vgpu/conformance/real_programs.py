#!/usr/bin/env python3
"""Train each program in programs/ on virtual GPUs with NCCL and on the CPU with Gloo, and compare the losses."""

import argparse
import math
import re
import sys
from pathlib import Path

from jobs import run_ranks

PROGRAMS = {path.stem: path for path in sorted(Path(__file__).resolve().with_name("programs").glob("train_*.py"))}
TOLERANCE = 1e-3


def losses(program: Path, ranks: int, virtual: bool) -> list[float]:
    output = run_ranks([str(program)], ranks, virtual)
    device = "cuda" if virtual else "cpu"
    found = [float(value) for value in re.findall(rf"loss on {device}: (\S+)", output)]
    if len(found) < 2:
        raise RuntimeError(f"{program.name} did not train on {device}:\n{output}")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(PROGRAMS))
    parser.add_argument("--ranks", type=int, default=2, choices=[2, 4, 8])
    options = parser.parse_args()
    if unknown := set(options.names) - set(PROGRAMS):
        parser.error(f"no program named {', '.join(sorted(unknown))}")
    all_agree = True
    for name in options.names or PROGRAMS:
        on_gpu, on_cpu = (losses(PROGRAMS[name], options.ranks, virtual) for virtual in (True, False))
        same = all(math.isclose(a, b, rel_tol=TOLERANCE) for a, b in zip(on_gpu, on_cpu, strict=True))
        verdict = "DIFFERS" if not same else "agrees" if on_gpu[-1] < on_gpu[0] else "DID NOT LEARN"
        print(f"{name:20} from {on_gpu[0]:.6f} to {on_gpu[-1]:.6f}, on the CPU {on_cpu[-1]:.6f}: {verdict}", flush=True)
        all_agree &= verdict == "agrees"
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
