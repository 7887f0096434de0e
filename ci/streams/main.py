"""Runs racy and correct jobs on virtual GPUs: under RankSan, with delayed streams, and under PyTorch's sanitizer.

FRAMEWORKS_DIR keeps the installed releases for the next time; without it, they are removed at the end.
Exit status: 0 RankSan found each race and no other, 1 it did not, 2 wrong use.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from install import install

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
RANKSAN = Path(os.environ.get("RANKSAN_BUILD", ROOT / "build")).resolve() / "bin/ranksan"
SMALL_CASES = ROOT / "harness/probe/tests/race_cases.py"
SANITIZER_ERROR = "CUDASanitizerErrors"


@dataclass(frozen=True)
class Entry:
    layout: str
    packages: tuple[str, ...] = ()  # The first is the release under test.
    racy_file: str = ""  # What a finding must name, if the release has a race.

    @property
    def name(self) -> str:
        return "/".join([self.layout, *self.packages[:1]])


ENTRIES = [
    *(Entry(it) for it in ("ddp", "fsdp1", "fsdp1-offload", "fsdp2", "fsdp2-offload", "pipeline")),
    *(Entry(it, ("deepspeed",)) for it in ("zero1", "zero2", "zero2-separate-gradients", "zero3")),
    Entry("fsdp2-step-in-backward", (), "_fsdp_collectives.py"),
    Entry("zero3-on-side-stream", ("deepspeed==0.18.7", "deepspeed"), "stage3.py"),
    Entry("zero3-on-side-stream", ("deepspeed==0.18.8", "deepspeed")),
    Entry("zero2-weight-above-bucket", ("deepspeed==0.18.9", "deepspeed"), "stage_1_and_2.py"),
    Entry("zero2-weight-above-bucket", ("deepspeed==0.19.0", "deepspeed")),
    Entry("offloaded-activations", ("torchtune==0.4.0", "torchtune", "trl"), "_activation_offloading.py"),
    Entry("offloaded-activations", ("torchtune==0.5.0", "torchtune", "trl")),
]


@dataclass(frozen=True)
class Outcome:
    output: str
    log: str
    verdict: str
    races: list[str]


def run(program: list[str], out: Path, *flags: str, **variables: str) -> Outcome:
    command = [str(RANKSAN), "run", "--out", str(out), "--ranks", "2", "--virtual-gpus", "2", "--stall-timeout", "120"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
    finished = subprocess.run(
        [*command, *flags, "--", sys.executable, *program], env=environment, capture_output=True, text=True
    )
    (out / "log").write_text(log := finished.stdout + finished.stderr)
    result = json.loads((out / "result.json").read_text())
    races = [json.dumps(it) for it in result["findings"] if it["kind"] == "stream-race"]
    return Outcome(finished.stdout, log, result["verdict"], races)


def run_sanitizer(program: list[str], out: Path, **variables: str) -> Outcome:
    return run(program, out / "sanitizer", "--no-check-races", TORCH_CUDA_SANITIZER="1", **variables)


def print_row(*cells: str) -> None:
    print("{:<46} {:<10} {:<16} {:<10} {}".format(*cells), flush=True)


def check_layout(entry: Entry, kept: Path, out: Path) -> bool:
    program = [str(HERE / "layouts.py"), entry.layout]
    path = os.pathsep.join(str(install(it, kept)) for it in entry.packages)
    checked = run(program, out / "checked", PYTHONPATH=path)
    delayed = [run(program, out / f"seed-{seed}", "--delay-streams", seed, PYTHONPATH=path) for seed in "12"]
    results = {it.output.rpartition("result ")[2] for it in (checked, *delayed)}
    peer = run_sanitizer(program, out, PYTHONPATH=path)
    if entry.racy_file:
        held = any(entry.racy_file in it for it in checked.races)
    else:
        held = checked.verdict == "clean" and len(results) == 1
    print_row(
        entry.name,
        "race" if checked.races else checked.verdict,
        "same numbers" if len(results) == 1 else "other numbers",
        "race" if SANITIZER_ERROR in peer.log else "clean" if "result " in peer.output else "fails",
        "held" if held else "FAILED",
    )
    return held


def check_small_cases(out: Path) -> bool:
    def results(outcome: Outcome) -> dict[str, str]:
        return dict(line.split() for line in outcome.output.splitlines() if len(line.split()) == 2)

    fixed = run([str(SMALL_CASES), "fixed"], out / "fixed")
    all_held = fixed.verdict == "clean"
    delayed = [results(run([str(SMALL_CASES), "bug"], out / f"seed-{it}", "--delay-streams", it)) for it in "1234"]
    for name, right in results(fixed).items():
        bug = run([str(SMALL_CASES), "bug", name], out / name / "checked")
        # Each has a process of its own, since the sanitizer remembers what it has reported.
        peer, peer_on_fix = (
            results(run_sanitizer([str(SMALL_CASES), it, name], out / name / it)).get(name) for it in ("bug", "fixed")
        )
        held = len(bug.races) == 1 and fixed.verdict == "clean"
        all_held &= held
        print_row(
            name,
            "race" if bug.races else bug.verdict,
            "same numbers" if all(it.get(name) == right for it in delayed) else "other numbers",
            ("also the fix" if peer_on_fix == SANITIZER_ERROR else "race") if peer == SANITIZER_ERROR else "clean",
            "held" if held else "FAILED",
        )
    return all_held


def main() -> int:
    parser = argparse.ArgumentParser("ci/races", description=__doc__)
    names = sorted({"small", *(it.layout for it in ENTRIES)})
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(names)} (default: all)")
    parser.add_argument("--out", type=Path, default=ROOT / "ranksan-out/races", help="for logs and results")
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    chosen = options.names or names
    print_row("Job", "RankSan", "With delays", "Sanitizer", "Outcome")
    held = [check_small_cases(options.out / "small")] if "small" in chosen else []
    with tempfile.TemporaryDirectory() as scratch:
        kept = Path(os.environ.get("FRAMEWORKS_DIR") or scratch).resolve()
        held += [check_layout(it, kept, options.out / it.name) for it in ENTRIES if it.layout in chosen]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
