"""Compare core's training speed with that of Python's DDP, in alternating runs of the same models."""

import argparse
import os
import socket
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("RANKSAN_BUILD", HERE.parents[1] / "build"))
# Steps in a run, and the ratio of steps per second that core aims for.
MODELS = {"mlp": (2000, 1.5), "transformer": (60, 1.0)}


class Timing(NamedTuple):
    wall: float
    cpu: float
    device: str


def time_job(command: list[str], ranks: int, on_gpus: bool) -> Timing:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(ranks), "OMP_NUM_THREADS": "1"}
    shared |= {"GLOO_SOCKET_IFNAME": "lo"} | ({} if on_gpus else {"CUDA_VISIBLE_DEVICES": ""})
    with ExitStack() as stack:
        processes = []
        for rank in range(ranks):
            environment = os.environ | shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)}
            processes.append(stack.enter_context(subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)))
            stack.callback(processes[-1].kill)
        output = processes[0].communicate()[0].decode()
        if any(process.wait() for process in processes):
            sys.exit(f"{' '.join(command)} failed")
    wall, cpu, device = output.split()[-3:]
    return Timing(float(wall), float(cpu), device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--pairs", type=int, default=5, help="runs of each side")
    parser.add_argument("--gpus", action="store_true", help="train on GPUs with NCCL, not on the CPU with Gloo")
    parser.add_argument("--model", choices=MODELS, action="append")
    options = parser.parse_args()
    sides = [[str(BUILD / "bench/core_train")], [sys.executable, str(HERE / "peer.py")]]

    for model in options.model or MODELS:
        steps, target = MODELS[model]
        pairs = [
            [time_job([*side, model, str(steps)], options.ranks, options.gpus) for side in sides]
            for _ in range(options.pairs)
        ]
        ratios = [python.wall / core.wall for core, python in pairs]
        cpu_ratio = statistics.median(python.cpu / core.cpu for core, python in pairs)
        ours, theirs = (statistics.median(steps / run.wall for run in side) for side in zip(*pairs, strict=True))
        print(
            f"core/{model}, {options.ranks} ranks on {pairs[0][0].device}: "
            f"{ours:.1f} steps/s, Python's DDP {theirs:.1f}; "
            f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}), target {target}; "
            f"by CPU time {cpu_ratio:.2f}"
        )


if __name__ == "__main__":
    main()
