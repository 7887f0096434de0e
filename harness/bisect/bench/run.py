"""Runs to find a flaky bug among 128 commits, in a seeded simulation: `ranksan bisect` beside git-bayesect."""

import argparse
import os
import random
import subprocess
from pathlib import Path

from git_bayesect import Bisector

BUILD = Path(os.environ.get("RANKSAN_BUILD", Path(__file__).resolve().parents[3] / "build"))
COMMITS = 128
CONFIDENCE = 0.95
SEED = 2026
MOST_RUNS = 1000


def ranksan(rate: float, background: float, searches: int) -> tuple[float, float, float]:
    """The mean runs, the share of searches that were right, and the share that saw the good end fail."""
    command = [BUILD / "bench/bisect_simulate", COMMITS, rate, background, searches, SEED]
    runs, right, noticed = map(float, subprocess.check_output(list(map(str, command))).split())
    return runs, right, noticed


def bayesect(rate: float, searches: int) -> tuple[float, float]:
    """As `git bayesect run` drives it with its defaults. Index 0 is the newest commit, and the last the good end."""
    chance = random.Random(SEED)
    runs = right = 0
    for search in range(searches):
        culprit = search % COMMITS
        bisector = Bisector([1.0] * (COMMITS + 1))
        for _ in range(MOST_RUNS):
            commit = bisector.select()
            bisector.record(commit, commit <= culprit and chance.random() < rate)
            runs += 1
            if bisector.distribution.max() >= CONFIDENCE:
                break
        right += int(bisector.distribution.argmax() == culprit)
    return runs / searches, right / searches


def compare(searches: int, peer_searches: int) -> None:
    print(f"bisect: {COMMITS} commits; a row is {searches} searches by RankSan and {peer_searches} by git-bayesect")
    print("RankSan also confirms the two ends, which git-bayesect takes on trust. The target is a ratio of 0.70.")
    print("shows in   RankSan runs   right   git-bayesect runs   right   ratio   less one run of each end")
    for rate in [1.0, 0.5, 0.2]:
        runs, right, _ = ranksan(rate, 0, searches)
        peer_runs, peer_right = bayesect(rate, peer_searches)
        ratios = f"{runs / peer_runs:7.2f} {(runs - 2) / peer_runs:26.2f}"
        print(f"{rate:8.0%} {runs:14.1f} {right:7.1%} {peer_runs:19.1f} {peer_right:7.1%} {ratios}", flush=True)


def harder_cases(searches: int) -> None:
    print(f"\nRankSan alone, {searches} searches a row:")
    print("bad fail   good fail   runs   right   good end seen to fail")
    for rate, background in [(0.1, 0.0), (0.5, 0.5), (0.5, 0.1), (1.0, 0.1)]:
        runs, right, noticed = ranksan(rate, background, searches)
        print(f"{rate:8.0%} {background:11.0%} {runs:6.1f} {right:7.1%} {noticed:23.1%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2, help="how often each commit is git-bayesect's culprit")
    peer_searches = parser.parse_args().rounds * COMMITS
    compare(16 * peer_searches, peer_searches)
    harder_cases(2 * peer_searches)


if __name__ == "__main__":
    main()
