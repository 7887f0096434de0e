"""ci/gpu, as far as it goes without a GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from jobs import BUILD

ROOT = Path(__file__).resolve().parents[4]
sys.path.append(str(ROOT / "harness/probe/bench"))
from gpu_cost import estimate  # noqa: E402


def ci_gpu(*arguments):
    environment = os.environ | {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run([ROOT / "ci/gpu", *arguments], env=environment, capture_output=True, text=True)


def test_without_a_gpu_it_fails_and_says_so(tmp_path):
    finished = ci_gpu("--out", tmp_path / "out")
    assert finished.returncode == 2 and "there is no real GPU" in finished.stderr
    assert not (tmp_path / "out").exists()


def test_a_rehearsal_is_labelled_and_its_recordings_are_kept_apart(tmp_path):
    finished = ci_gpu("--rehearse", "--build", BUILD, "--out", tmp_path, "doctor", "conformance")
    assert finished.returncode == 0, finished.stdout
    lines = (tmp_path / "summary.txt").read_text().splitlines()
    assert lines[0].startswith("REHEARSAL") and lines[-1].startswith("PASSED IN PART") and "REHEARSAL" in lines[-1]
    assert json.loads((tmp_path / "virtual-fixtures/conformance.json").read_text())["gpus"] == "virtual"
    assert not (tmp_path / "fixtures").exists()

    again = ci_gpu("--rehearse", "--build", BUILD, "--out", tmp_path, "doctor")
    assert again.returncode == 2 and "is not empty" in again.stderr


def test_a_skip_alone_does_not_pass(tmp_path):
    finished = ci_gpu("--rehearse", "--build", BUILD, "--out", tmp_path, "graph-capture")
    assert finished.returncode == 1 and "NOTHING RAN" in finished.stdout


def test_it_goes_on_after_a_stage_that_hangs_and_one_that_fails(tmp_path):
    program = tmp_path / "bin/ranksan"
    program.parent.mkdir()
    program.write_text('#!/bin/sh\n[ "$1" != doctor ] || exec sleep 600\necho out of order\nexit 7\n')
    program.chmod(0o755)
    out = tmp_path / "out"
    finished = ci_gpu("--rehearse", "--build", tmp_path, "--out", out, "--seconds", "30", "doctor", "profiler")
    assert finished.returncode == 1 and "FAILED (doctor, profiler)" in finished.stdout
    assert [stage["detail"] for stage in json.loads((out / "summary.json").read_text())["stages"]] == [
        "its time ran out (see logs/doctor.log)",
        "exit status 7: out of order (see logs/profiler.log)",
    ]


@pytest.mark.parametrize(
    ("target", "verdict"), [(4.5, "met"), (4.4, "undecided"), (-0.4, "undecided"), (-0.5, "missed")]
)
def test_a_target_is_decided_only_by_the_whole_interval(target, verdict):
    assert estimate([1, 2, 3], target) == (2, pytest.approx(2.48, abs=0.01), verdict)
