"""What watching costs a job, beside Flight Recorder and TORCH_DISTRIBUTED_DEBUG=DETAIL in the same run."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("RANKSAN_BUILD", HERE.parents[2] / "build"))


def run_job(name: str, ranks: int, watched: bool, *flags: str, **variables: str) -> subprocess.CompletedProcess[str]:
    """The same launcher starts every job. One that is not watched loses the probe on its way."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TORCH_FR_BUFFER_SIZE": "0"} | variables
    without_probe = [] if watched else ["env", "-u", "LD_PRELOAD", "-u", "PYTHONPATH"]
    with tempfile.TemporaryDirectory() as out:
        launcher = [str(BUILD / "bin/ranksan"), "run", "--out", out, "--ranks", str(ranks), *flags, "--"]
        command = [*launcher, *without_probe, sys.executable, str(HERE / "job.py"), name]
        finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    if not finished.stdout or (watched and finished.returncode != (name == "hang")):
        sys.exit(finished.stderr)
    return finished


def native_collective() -> None:
    command = [str(BUILD / "bench/collective_bench"), "--benchmark_format=json", "--benchmark_repetitions=5"]
    rows = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["benchmarks"]
    medians = {row["run_name"]: row["cpu_time"] / 1000 for row in rows if row.get("aggregate_name") == "median"}
    base = medians.pop("unwatched")
    print(f"C++ all_reduce on an idle back end: {base:.2f} µs")
    for name, time in medians.items():
        print(f"  RankSan {name.replace('_', ' ')} adds {time - base:.2f} µs")


def python_collective(rounds: int) -> None:
    variants: dict[str, tuple[bool, dict[str, str]]] = {
        "unwatched": (False, {}),
        "RankSan with call site": (True, {}),
        "Flight Recorder": (False, {"TORCH_FR_BUFFER_SIZE": "2000"}),
        "TORCH_DISTRIBUTED_DEBUG=DETAIL": (False, {"TORCH_DISTRIBUTED_DEBUG": "DETAIL"}),
    }
    times: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(rounds):
        for name, (watched, variables) in variants.items():
            times[name].append(float(run_job("all_reduce", 1, watched, **variables).stdout))
    base = statistics.median(times.pop("unwatched"))
    print(f"Python all_reduce on Gloo, one rank, CPU time: {base:.1f} µs")
    for name, values in times.items():
        print(f"  {name} adds {statistics.median(values) - base:.1f} µs ({statistics.median(values) / base:.2f}x)")


def training_step(pairs: int) -> None:
    steps = []
    for pair in range(pairs):
        times = {watched: float(run_job("step", 2, watched).stdout) for watched in (pair % 2 == 0, pair % 2 == 1)}
        steps.append((times[False], 100 * (times[True] / times[False] - 1)))
    costs = [cost for _, cost in steps]
    error = statistics.stdev(costs) / len(costs) ** 0.5
    step = statistics.median(time for time, _ in steps)
    overhead = float(run_job("overhead", 2, True).stdout)
    print(f"DDP step, two ranks: {step:.1f} ms")
    print(f"  RankSan's hooks and supervisor use {overhead:.3f} ms of CPU in a step ({100 * overhead / step:.2f}%)")
    print(f"  RankSan adds {statistics.mean(costs):.2f}% (standard error {error:.2f}, {pairs} pairs of jobs)")


def hang_latency(rounds: int) -> None:
    runs = [run_job("hang", 2, True, "--on-finding", "date +%s.%N") for _ in range(rounds)]
    delays = [float(run.stderr.split("--on-finding: ")[1].split()[0]) - float(run.stdout) for run in runs]
    print(f"A hang is reported {min(delays):.2f} to {max(delays):.2f} s after the last rank blocks")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pairs", type=int, default=12)
    arguments = parser.parse_args()
    native_collective()
    python_collective(arguments.rounds)
    hang_latency(arguments.rounds)
    training_step(arguments.pairs)
