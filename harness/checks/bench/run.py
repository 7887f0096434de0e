"""`ranksan report` on the generated traces of up to 16,384 ranks, beside `torchfrtrace` on the dumps of 256."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
sys.path.insert(0, str(ROOT))

from harness.dumps.bench.peer import Cost, measure, peer_cost  # noqa: E402

BUILD = Path(os.environ.get("RANKSAN_BUILD", ROOT / "build"))
MOST_MEGABYTES = 2000
# A fault of generate.cpp, the finding that it must give, and whether the culprit's own line must be shown.
FAULTS = {
    "reduction": ("collective-mismatch", True),
    "shape": ("collective-mismatch", True),
    "message": ("collective-mismatch", True),
    "barrier": ("collective-mismatch", True),
    "cycle": ("collective-mismatch", True),
    "stall": ("rank-stalled", False),
    "exception": ("rank-died", True),
    "kill": ("rank-died", False),
}
CASES = ["reduction", "barrier/nodes", "stall", "exception/nodes"]


def check(out: Path, fault: str, culprit: int, line: int) -> None:
    kind, has_line = FAULTS[fault]
    findings = json.loads((out / "result.json").read_text())["findings"]
    # A send and its receive are one against one, so both are shown and neither is blamed.
    expected = [(kind, [] if fault == "message" else [culprit])]
    shown = [(place["ranks"], place["line"]) for finding in findings for place in finding["locations"]]
    if [(it["kind"], it["ranks"]) for it in findings] != expected or (has_line and ([culprit], line) not in shown):
        raise RuntimeError(f"the {fault} on rank {culprit} was not found: {[it['message'] for it in findings]}")


def judge(ranks: int, case: str, seed: int) -> Cost:
    """Fails unless the planted culprit is found."""
    fault, _, by_node = case.partition("/")
    with tempfile.TemporaryDirectory() as folder:
        run, out = Path(folder, "run"), Path(folder, "out")
        options = [f"--ranks={ranks}", f"--fault={fault}", f"--seed={seed}", *(["--by-node"] if by_node else [])]
        culprit, line = map(int, subprocess.check_output([BUILD / "bench/large_job", run, *options]).split())
        cost = measure([BUILD / "bin/ranksan", "report", "--out", out, *(run.iterdir() if by_node else [run])])
        if cost.status != 1:
            raise RuntimeError(f"ranksan exited with status {cost.status}:\n{cost.output[-2000:]}")
        check(out, fault, culprit, line)
        return cost


def main() -> None:
    cases = [fault + layout for fault in FAULTS for layout in ["", "/nodes"]]
    parser = argparse.ArgumentParser(description=__doc__, epilog="It needs 1.2 MB for each rank under TMPDIR.")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1024, 4096, 16384])
    parser.add_argument("--cases", nargs="+", choices=cases, default=CASES, help="with /nodes, a folder for 8 ranks")
    parser.add_argument("--seed", type=int, default=2026)
    arguments = parser.parse_args()
    seeds = random.Random(arguments.seed)

    peer = peer_cost()
    print(f"torchfrtrace, 256 ranks x 2,000 collectives: {peer.cpu_seconds:.1f} s of CPU, {peer.wall_seconds:.1f} s")
    print(f"ranksan report, 2,000 collectives a rank. Targets: ratios under 1, {MOST_MEGABYTES} MB, growth up to 1.")
    print("case              ranks   CPU s  wall s  peak MB  CPU ratio  wall ratio  growth of CPU a rank")
    for case in arguments.cases:
        first = None
        for ranks in arguments.ranks:
            cost = judge(ranks, case, seeds.getrandbits(32))
            first = first or cost.cpu_seconds / ranks
            print(
                f"{case:16}{ranks:7}{cost.cpu_seconds:8.2f}{cost.wall_seconds:8.2f}{cost.peak_megabytes:9.0f}"
                f"{cost.cpu_seconds / peer.cpu_seconds:11.2f}{cost.wall_seconds / peer.wall_seconds:12.2f}"
                f"{cost.cpu_seconds / ranks / first:22.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
