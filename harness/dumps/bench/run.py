"""`ranksan report` beside `torchfrtrace`, on the same dumps of 256 ranks x 2,000 collectives."""

import json
import os
import statistics
import tempfile
from pathlib import Path

from peer import COLLECTIVES, CULPRIT, RANKS, Cost, measure, torchfrtrace, write_dumps

BUILD = Path(os.environ.get("RANKSAN_BUILD", Path(__file__).resolve().parents[3] / "build"))
ROUNDS = 3
FIGURES = ["cpu_seconds", "wall_seconds", "peak_megabytes"]


def ranksan(dumps: Path, out: Path) -> Cost:
    """The whole command, with its reports. Fails unless it names the culprit."""
    cost = measure([BUILD / "bin/ranksan", "report", "--out", out, dumps])
    if cost.status != 1 or json.loads((out / "result.json").read_text())["findings"][0]["ranks"] != [CULPRIT]:
        raise RuntimeError(f"ranksan did not name rank {CULPRIT}:\n{cost.output}")
    return cost


def medians(costs: list[Cost]) -> list[float]:
    return [statistics.median(getattr(cost, figure) for cost in costs) for figure in FIGURES]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        dumps = Path(folder, "dumps")
        dumps.mkdir()
        write_dumps(dumps)
        size = sum(file.stat().st_size for file in dumps.iterdir())
        pairs = [(torchfrtrace(dumps), ranksan(dumps, Path(folder, "out"))) for _ in range(ROUNDS)]
    theirs, ours = (medians([pair[side] for pair in pairs]) for side in (0, 1))
    print(f"{RANKS} ranks x {COLLECTIVES} collectives, {size / 1e6:.0f} MB of pickles; medians of {ROUNDS} pairs")
    print(f"{'':16}{'CPU s':>10}{'wall s':>10}{'peak MB':>10}")
    ratios = [their / our for their, our in zip(theirs, ours, strict=True)]
    rows: dict[str, list[float]] = {"torchfrtrace": theirs, "ranksan report": ours, "ratio": ratios}
    for name, row in (rows | {"target": [20.0, 20.0, 10.0]}).items():
        print(f"{name:16}" + "".join(f"{figure:10.2f}" for figure in row))


if __name__ == "__main__":
    main()
