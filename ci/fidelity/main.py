"""Runs other projects' multi-GPU tests through the plug-in. They pass on real GPUs, so a failure is a fault of the
virtual ones, and a finding is false, unless explained.json gives its cause.

Exit status: 0 if every test that was neither skipped nor explained passed without a finding, 1 otherwise.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from stacks.install import install

from .explained import rules_for
from .suites import REPOSITORIES, SUITES, Suite, fetch

HERE = Path(__file__).resolve().parent
COLUMNS = ["passed", "true finding", "excluded", "skipped", "flagged", "failed"]
Outcomes = dict[str, dict[str, Any]]


class Runner:
    def __init__(self, name: str, suite: Suite, options: argparse.Namespace) -> None:
        self.name, self.suite, self.options = name, suite, options
        self.out = options.out.resolve() / name
        self.root = HERE
        if suite.project:
            self.root = Path(getattr(options, suite.project) or fetch(suite.project, options.keep)).resolve()
        paths = [HERE.parent, *([install(suite.requirements, options.keep.resolve())] if suite.requirements else [])]
        self.environment = os.environ | suite.environment
        self.environment |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "OMP_NUM_THREADS": "1"}
        # The ranks' server must count the GPUs without starting CUDA, which no forked child could use.
        self.environment |= {"GLOO_SOCKET_IFNAME": "lo", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}

    def session(self, number: int, arguments: list[str], environment: dict[str, str]) -> Outcomes:
        folder = self.out / str(number)
        folder.mkdir(parents=True)
        command = [sys.executable, "-m", "pytest", "-v", "--color=no", "--continue-on-collection-errors"]
        command += ["--ranksan", f"--virtual-gpus={self.suite.gpus}", "--ranksan-options=--stall-timeout 60"]
        command += ["-pfidelity.plugin", f"--suite={self.name}", f"--outcomes={folder}/outcomes"]
        command += [f"--rootdir={self.root}", f"-k={self.options.k}", f"--every={self.options.every}"]
        with open(folder / "log", "w") as log:
            done = subprocess.run(
                [*command, *arguments], cwd=folder, env=self.environment | environment, stdout=log, stderr=log
            )
        if not (folder / "outcomes").exists():
            crash = {"test": arguments[-1], "outcome": "failed", "detail": f"see {folder}/log", "kinds": []}
            return {} if done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED else {arguments[-1]: crash}
        return {it["test"]: it for it in map(json.loads, (folder / "outcomes").read_text().splitlines())}

    def beside(self, file: str) -> dict[str, str]:
        """PyTorch runs its test files as scripts, so they import their neighbours."""
        return {"PYTHONPATH": f"{self.environment['PYTHONPATH']}{os.pathsep}{Path(file).parent}"}

    def run(self) -> Outcomes:
        shutil.rmtree(self.out, ignore_errors=True)
        files = [str(it) for pattern in self.suite.files for it in sorted(self.root.glob(pattern))]
        if not files:
            sys.exit(f"ci/peers: {self.root} has no {self.suite.files[0]}")
        flags = ["--two-gpu-tests"] if self.suite.project == "lightning" else []
        flags += [] if self.options.spawn else ["--fork-ranks"]
        outcomes: Outcomes = {}
        with ThreadPoolExecutor(self.options.jobs) as pool:
            for found in pool.map(
                lambda it: self.session(it[0], [*flags, it[1]], self.beside(it[1])), enumerate(files)
            ):
                outcomes |= found
            # In these, pytest is rank 0 and starts itself again, so each needs a pytest of its own.
            alone = [test for test, it in outcomes.items() if self.is_standalone(it)]
            for found in pool.map(
                lambda it: self.session(it[0], [f"{self.root}/{it[1]}"], {"PL_RUN_STANDALONE_TESTS": "1"}),
                enumerate(alone, len(files)),
            ):
                outcomes |= found
        (self.out / "outcomes.json").write_text(json.dumps(outcomes, indent=2))
        return outcomes

    @staticmethod
    def is_standalone(outcome: dict[str, Any]) -> bool:
        return outcome["outcome"] == "skipped" and "Requires: [Standalone execution]" in outcome["detail"]


def column_of(suite: str, it: dict[str, Any]) -> str:
    if it["outcome"] in ("passed", "skipped"):
        return it["outcome"]
    rules = rules_for(suite, it["test"])
    if any(not rule.findings for rule in rules):
        return "excluded"
    true = {kind for rule in rules for kind in rule.findings}
    if it["outcome"] == "flagged" and true.issuperset(it["kinds"] or ["inconclusive"]):
        return "true finding"
    return "flagged" if it["outcome"] == "flagged" else "failed"


def main() -> int:
    parser = argparse.ArgumentParser("ci/peers", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"default: {', '.join(SUITES)}")
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="as pytest's")
    parser.add_argument(
        "--every", type=int, default=1, metavar="N", help="run about every Nth test, by its name's hash"
    )
    parser.add_argument("--jobs", type=int, default=2, metavar="N", help="pytest sessions at once")
    parser.add_argument("--spawn", action="store_true", help="let each spawned rank import PyTorch anew")
    parser.add_argument("--judge", action="store_true", help="run nothing, and count the outcomes in --out again")
    parser.add_argument("--out", type=Path, default=Path("ranksan-out/peers"), metavar="DIR")
    parser.add_argument("--keep", type=Path, default=Path("build/peers"), metavar="DIR", help="for what is fetched")
    for project in REPOSITORIES:
        parser.add_argument(f"--{project}", metavar="DIR", help="a checkout to take the tests from, and not fetch them")
    options = parser.parse_args()
    if unknown := set(options.suites) - SUITES.keys():
        parser.error(f"no suite is named {min(unknown)}")
    rows, status = [["suite", *COLUMNS]], 0
    for name in options.suites or SUITES:
        if not options.judge:
            Runner(name, SUITES[name], options).run()
        counts: Counter[str] = Counter()
        for it in json.loads((options.out / name / "outcomes.json").read_text()).values():
            counts[column := column_of(name, it)] += 1
            if column in ("flagged", "failed"):
                print(f"{column}: {it['test']} {' '.join(it['kinds'])}", flush=True)
        status |= bool(counts["flagged"] or counts["failed"] or not counts["passed"])
        rows.append([name, *(str(counts[column]) for column in COLUMNS)])
    for row in rows:
        print("".join(f"{cell:<14}" for cell in row).rstrip())
    return status


if __name__ == "__main__":
    sys.exit(main())
