"""What the probe costs a training step on a GPU.

A watched job and an unwatched one stay alive side by side and take turns, so that heat and clocks meet both alike.
Two processes differ by chance for as long as they live, so a pair gives one ratio, and the interval is over pairs.

Exit status: 0 no target is clearly missed, 1 one is or a job failed.
"""

import argparse
import itertools
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

# The transformer goes first: the probe fingerprints a process's first steps, and the small model would use them up.
TARGETS = {"transformer": 0.4, "small": 3.0}
TITLES = {"transformer": "GPU-bound transformer", "small": "launch-bound small model"}
TURNS, TURN_SECONDS, WARM_UP_STEPS = 8, 0.15, 3
# Student's t for a 95% interval, by the number of pairs.
T_95 = {2: 12.71, 3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36, 9: 2.31, 10: 2.26}


class Job:
    def __init__(self, process: subprocess.Popen[bytes], listener: socket.socket) -> None:
        self.process, self.listener = process, listener
        self.ranks: list[Any] = []

    def meet(self, ranks: int, watched: bool) -> None:
        self.listener.settimeout(0.2)
        while len(self.ranks) < ranks:
            try:
                with self.listener.accept()[0] as connection:
                    self.ranks.append(connection.makefile("rw"))
            except TimeoutError:
                if self.process.poll() is not None:
                    raise RuntimeError("a job ended before its first step") from None
        if set(self.answers()) != {watched}:
            raise RuntimeError(f"the probe is {'missing from the watched' if watched else 'in the unwatched'} job")

    def answers(self) -> list[float]:
        lines = [rank.readline() for rank in self.ranks]
        if not all(lines):
            raise RuntimeError("a rank ended early")
        return [float(line) for line in lines]

    def seconds_for(self, model: str, steps: int) -> float:
        for rank in self.ranks:
            print(model, steps, file=rank, flush=True)
        return max(self.answers())


@contextmanager
def started(launcher: list[str], watched: bool, size: str) -> Iterator[Job]:
    """Both jobs have the same launcher and GPUs. The unwatched one has no place for a trace, so the probe stays out."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        address, log = Path(folder, "socket"), Path(folder, "log")
        listener.bind(str(address))
        listener.listen()
        command = [*launcher, "--out", f"{folder}/out", "--", *(() if watched else ("env", "-u", "RANKSAN_TRACE"))]
        command += [sys.executable, str(Path(__file__).with_name("gpu_job.py")), str(address), size]
        with open(log, "w") as output:
            job = Job(subprocess.Popen(command, stdout=output, stderr=output), listener)
        try:
            yield job
            for rank in job.ranks:
                rank.close()
            if job.process.wait() != 0 and watched:
                raise RuntimeError("the watched job was not clean")
        except BaseException:
            while job.process.poll() is None:
                job.process.terminate()
                time.sleep(0.3)
            print(log.read_text(errors="replace"), file=sys.stderr)
            raise


def measure_pair(launcher: list[str], ranks: int, size: str, watched_first: bool) -> dict[str, dict[str, float]]:
    order = (watched_first, not watched_first)
    with ExitStack() as stack:
        jobs = {watched: stack.enter_context(started(launcher, watched, size)) for watched in order}
        for watched, job in jobs.items():
            job.meet(ranks, watched)
        figures = {}
        for model in TARGETS:
            for job in jobs.values():
                job.seconds_for(model, WARM_UP_STEPS)
            steps = max(2, round(TURN_SECONDS / min(job.seconds_for(model, 1) for job in jobs.values())))
            seconds = dict.fromkeys(order, 0.0)
            for turn in range(TURNS):
                for watched in order[:: (-1) ** turn]:
                    seconds[watched] += jobs[watched].seconds_for(model, steps)
            figures[model] = {
                "steps": TURNS * steps,
                "step_ms": 1000 * seconds[False] / (TURNS * steps),
                "percent": 100 * (seconds[True] / seconds[False] - 1),
            }
        return figures


def estimate(percents: list[float], target: float) -> tuple[float, float, str]:
    """The mean, half its 95% interval, and what they say of the target."""
    mean = statistics.mean(percents)
    error = T_95[min(len(percents), max(T_95))] * statistics.stdev(percents) / len(percents) ** 0.5
    return mean, error, "met" if mean + error < target else "missed" if mean - error > target else "undecided"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ranksan")
    parser.add_argument("--seconds", type=float, default=180, help="measure pairs for this long, but at least two each")
    parser.add_argument("--json", type=Path, help="keep each pair's figures here")
    parser.add_argument("--rehearse", action="store_true", help="tiny models on a virtual GPU, to try this script")
    arguments = parser.parse_args()
    common = [arguments.ranksan, "run", *["--virtual-gpus", "1"] * arguments.rehearse]
    # One rank is the sharper measure. Only with two does the probe fingerprint parameters, but sharing slows a step.
    layouts = {"one rank": (1, []), "two ranks on one GPU": (2, ["--share-gpu"])}
    pairs: dict[str, list[dict[str, dict[str, float]]]] = {layout: [] for layout in layouts}
    size, began, longest = "tiny" if arguments.rehearse else "full", time.monotonic(), 0.0
    for layout in itertools.cycle(layouts):
        now = time.monotonic()
        if len(pairs[layout]) >= 2 and now + longest > began + arguments.seconds:
            break
        ranks, flags = layouts[layout]
        launcher = [*common, "--ranks", str(ranks), *flags]
        pairs[layout].append(measure_pair(launcher, ranks, size, watched_first=len(pairs[layout]) % 2 == 0))
        longest = max(longest, time.monotonic() - now)
        if arguments.json:
            arguments.json.write_text(json.dumps({"rehearsal": arguments.rehearse, "pairs": pairs}, indent=1) + "\n")

    missed = []
    for (model, target), (layout, measured) in itertools.product(TARGETS.items(), pairs.items()):
        mean, error, verdict = estimate([pair[model]["percent"] for pair in measured], target)
        step = statistics.median(pair[model]["step_ms"] for pair in measured)
        judgement = "not judged on a virtual GPU" if arguments.rehearse else verdict
        title = f"{'stand-in for the ' * arguments.rehearse}{TITLES[model]}, {layout}"
        print(
            f"{title}: {mean:+.2f} ± {error:.2f}% of {step:.1f} ms, {len(measured)} pairs; {target}% target {judgement}"
        )
        missed += [title] * (judgement == "missed")
    if missed:
        print(f"The probe costs too much in: {'; '.join(missed)}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
