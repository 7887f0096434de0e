"""Builds RankSan and runs all that needs a real GPU. One GPU is enough, and no network is used.

Exit status: 0 no stage failed, 1 one did, 2 there is no GPU, or wrong use.
"""

import argparse
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pack
import stages
from runner import REHEARSAL, Runner

# In a process of its own, so that this one holds no CUDA state.
ASK_PYTORCH = """
import torch
count = torch.cuda.device_count() if torch.cuda.is_available() else 0
print(f"{count} x {torch.cuda.get_device_name(0)}, PyTorch {torch.__version__}" if count else "")
"""


def real_gpus() -> str:
    asked = subprocess.run([sys.executable, "-c", ASK_PYTORCH], capture_output=True, text=True, timeout=180)
    if asked.returncode != 0:
        reason = asked.stderr.strip().rpartition("\n")[2]
        raise ValueError(f"{sys.executable} has no PyTorch that can look for a GPU ({reason}): set PYTHON")
    found = asked.stdout.strip().rpartition("\n")[2]
    if not found or "virtual" in found:
        raise ValueError(
            f"there is no real GPU that PyTorch can use, so nothing was run. {asked.stderr.strip()}".strip()
            + "\n`ranksan doctor` says why, and `ci/gpu --rehearse` tries the stages on virtual GPUs."
        )
    return found


def parse_arguments() -> argparse.Namespace:
    names = [name for name, _, _ in stages.ALL]
    parser = argparse.ArgumentParser(prog="ci/gpu", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"run only these of: {', '.join(names)}")
    parser.add_argument(
        "--pack", action="store_true", help="with a network: put the dependencies in gpu-pack/, and stop"
    )
    parser.add_argument("--rehearse", action="store_true", help="run the stages on virtual GPUs, to try the script")
    parser.add_argument("--out", type=Path, metavar="DIR", help="an empty folder (default: a new one in gpu-out/)")
    parser.add_argument(
        "--build", type=Path, metavar="DIR", help="use this finished build instead of making build-gpu/"
    )
    parser.add_argument(
        "--seconds", type=float, metavar="N", help="the time for all stages (default: 570; rehearsal: 3600)"
    )
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.stages) - set(names)):
        parser.error(f"there is no stage {unknown[0]}; there are: {', '.join(names)}")
    if arguments.seconds is not None and not 0 < arguments.seconds < math.inf:
        parser.error("--seconds must be a positive number")
    if arguments.build and not (arguments.build / "bin/ranksan").is_file():
        parser.error(f"{arguments.build} is not a finished build: it has no bin/ranksan")
    if arguments.build and arguments.stages == ["build"]:
        parser.error("--build leaves the stage `build` nothing to do")
    return arguments


def run_stages(arguments: argparse.Namespace) -> int:
    began = time.monotonic()
    title = REHEARSAL if arguments.rehearse else f"On real GPUs: {real_gpus()}"
    out = arguments.out or pack.ROOT / "gpu-out" / time.strftime("rehearsal-" * arguments.rehearse + "%Y%m%d-%H%M%S")
    out.mkdir(parents=True, exist_ok=True)
    if any(out.iterdir()):
        raise ValueError(f"{out} is not empty, and may hold results that are hard to get again")
    build = (arguments.build or pack.ROOT / "build-gpu").absolute()
    seconds = arguments.seconds or (3600 if arguments.rehearse else 570)
    runner = Runner(out.absolute(), build, arguments.rehearse, title, seconds, began)

    os.environ["RANKSAN_PYTHON"] = sys.executable
    os.environ["PATH"] += f"{os.pathsep}{build / 'dependencies/tools'}"
    os.environ |= {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "PYTHONUNBUFFERED": "1"}
    os.environ.setdefault("NCCL_DEBUG", "WARN")
    print(title, flush=True)
    for name, share, body in stages.ALL:
        wanted = not arguments.build if name == "build" else not arguments.stages or name in arguments.stages
        if wanted:
            runner.stage(name, share, body)

    ran = any(row["outcome"] == "passed" for row in runner.rows)
    skipped = [row["stage"] for row in runner.rows if row["outcome"] == "skipped"]
    if failures := runner.failures():
        verdict = f"FAILED ({', '.join(failures)})"
    else:
        verdict = "NOTHING RAN" if not ran else "PASSED" + " IN PART" * bool(arguments.stages or skipped)
    print(f"{runner.write_summary(verdict)}\nLogs and recordings are in {out}")
    return 1 if failures or not ran else 0


def main() -> int:
    arguments = parse_arguments()
    # So that the running stage's processes are ended too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if not arguments.pack:
            return run_stages(arguments)
        pack.pack()
        return 0
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        print(f"ci/gpu: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
