"""Compares a recording from virtual GPUs with what is defined, and with one from NVIDIA's libraries if given.

Exit status: 0 all defined behaviour agrees, 1 it does not or a program failed, 2 wrong use.
"""

import argparse
import json
import sys
from dataclasses import dataclass, field
from pathlib import Path

from record import FORMAT, Recording


@dataclass
class Comparison:
    agreed: int = 0
    failures: list[str] = field(default_factory=list)
    undefined: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


def describe(recording: Recording) -> str:
    names = {"virtual": "virtual GPUs", "none": "NVIDIA's libraries without a GPU"}
    return names.get(recording["gpus"], recording["machine"]["model"])


def compare(virtual: Recording, other: Recording | None = None) -> Comparison:
    """What is defined is taken from `virtual`, since `other` may have been recorded by older programs."""
    sides = [virtual] if other is None else [virtual, other]
    comparison = Comparison()
    for name, program in virtual["programs"].items():
        runs = [(describe(side), side["programs"].get(name, {"skipped": "not recorded"})) for side in sides]
        if skips := [f"{name}: {run['skipped']}" for _, run in runs if "skipped" in run]:
            comparison.skipped.append(skips[0])
            continue
        for side, run in runs:
            if run["failed"]:
                comparison.failures.append(f"{name} failed on {side}: " + " | ".join([run["failed"], *run["log"][-3:]]))
        for subject, entry in program["observations"].items():
            seen = [
                (side, run["observations"][subject]["observed"]) for side, run in runs if subject in run["observations"]
            ]
            line = f"{name}: {subject}: " + "; ".join(f"{value} on {side}" for side, value in seen)
            if len(seen) < len(runs):
                comparison.skipped.append(f"{name}: {subject}: not recorded")
            elif "expected" not in entry:
                comparison.undefined.append(("= " if len({value for _, value in seen}) == 1 else "≠ ") + line)
            elif all(value == entry["expected"] for _, value in seen):
                comparison.agreed += 1
            else:
                comparison.failures.append(f"{line}; expected {entry['expected']} ({entry['source']})")
    if comparison.agreed == 0:
        comparison.failures.append("no defined behaviour was seen to agree")
    return comparison


def read(path: Path) -> Recording:
    try:
        recording = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(recording, dict) or recording.get("format") != FORMAT or "programs" not in recording:
        raise ValueError(f"{path} is not a conformance recording of format {FORMAT}")
    return recording


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("virtual", type=Path)
    parser.add_argument("other", type=Path, nargs="?")
    arguments = parser.parse_args()
    try:
        recordings = [read(path) for path in (arguments.virtual, arguments.other) if path]
        if recordings[0]["gpus"] != "virtual":
            raise ValueError(f"{arguments.virtual} was not recorded on virtual GPUs: give that recording first")
    except (OSError, ValueError) as error:
        print(error, file=sys.stderr)
        return 2
    comparison = compare(*recordings)
    sections = {"Undefined": comparison.undefined, "Skipped": comparison.skipped, "Failed": comparison.failures}
    for title, lines in sections.items():
        if lines:
            print(title, *lines, sep="\n  ")
    print(
        f"{' against '.join(map(describe, recordings))}: {comparison.agreed} defined behaviours as expected, "
        f"{len(comparison.failures)} failures, {len(comparison.undefined)} undefined, {len(comparison.skipped)} skipped"
    )
    return 1 if comparison.failures else 0


if __name__ == "__main__":
    sys.exit(main())
