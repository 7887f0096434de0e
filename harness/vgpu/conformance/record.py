"""Runs the programs of calls/, each in a process of its own, and saves what they observe as JSON."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

FORMAT = 1
VIRTUAL_MODEL = "RankSan virtual GPU"
LIMIT_SECONDS = 60

Recording = dict[str, Any]


def run_program(executable: Path, name: str, environment: dict[str, str]) -> dict[str, Any]:
    try:
        finished = subprocess.run([executable, name], env=environment, capture_output=True, timeout=LIMIT_SECONDS)
        output, errors = finished.stdout, finished.stderr
        failure = f"exit status {finished.returncode}" if finished.returncode else None
    except subprocess.TimeoutExpired as late:
        output, errors, failure = late.stdout or b"", late.stderr or b"", f"no end after {LIMIT_SECONDS} s"
    observations, log = {}, []
    for line in (output + errors).decode(errors="replace").splitlines():
        match line.split("\t"):
            case ["observed", subject, observed, expected, source]:
                definition = {"expected": expected, "source": source} if source else {}
                observations[subject] = {"observed": observed} | definition
            case _:
                log.append(line)
    return {"observations": observations, "failed": failure, "log": log}


def record(executable: Path, virtual_library: Path | None = None) -> Recording:
    """On two virtual GPUs if their library is given, and otherwise on what this machine has, which may be nothing."""
    environment = dict(os.environ)
    if virtual_library is not None:
        environment.pop("CUDA_VISIBLE_DEVICES", None)
        environment |= {"LD_PRELOAD": str(virtual_library.resolve(strict=True)), "RANKSAN_VIRTUAL_GPUS": "2"}

    described = run_program(executable, "machine", environment)
    if described["failed"]:
        raise RuntimeError(f"{executable} cannot describe this machine: {described['failed']}: {described['log']}")
    machine = {subject: entry["observed"] for subject, entry in described["observations"].items()}
    count = int(machine["gpus"])

    listing = subprocess.run([executable], capture_output=True, text=True, check=True).stdout
    needs = {name: int(gpus) for name, gpus in map(str.split, listing.splitlines()) if name != "machine"}

    def run_or_skip(name: str) -> dict[str, Any]:
        if needs[name] > count:
            return {"skipped": f"needs {needs[name]} GPU{'s' * (needs[name] > 1)}"}
        return run_program(executable, name, environment)

    # Most of a program's time goes in waiting, but each holds a context.
    with ThreadPoolExecutor(4) as pool:
        programs = dict(zip(needs, pool.map(run_or_skip, needs), strict=True))
    gpus = "none" if count == 0 else "virtual" if machine["model"] == VIRTUAL_MODEL else "real"
    return {"format": FORMAT, "gpus": gpus, "machine": machine, "programs": programs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("executable", type=Path, help="the built ranksan_conformance")
    parser.add_argument("out", type=Path, help="the JSON file to write")
    parser.add_argument("--virtual", type=Path, metavar="LIBCUDA", help="run on virtual GPUs, with this libcuda.so.1")
    arguments = parser.parse_args()
    try:
        recording = record(arguments.executable.absolute(), arguments.virtual)
        arguments.out.write_text(json.dumps(recording, indent=1) + "\n")
    except (OSError, RuntimeError) as error:
        print(error, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
