"""The expectations come from NVIDIA's documents and NCCL's source. Nothing here was recorded on hardware."""

import copy
import json
import subprocess
import sys

import compare as compare_module
import fixtures
import pytest
from compare import compare
from record import record


def test_virtual_gpus_do_what_is_defined(virtual):
    comparison = compare(virtual)
    assert (virtual["gpus"], comparison.failures, comparison.skipped) == ("virtual", [], [])
    assert all(program["observations"] for program in virtual["programs"].values())


def test_nvidias_libraries_agree_as_far_as_they_go_without_a_gpu(programs, virtual, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    without_gpu = record(programs)
    comparison = compare(virtual, without_gpu)
    assert (without_gpu["gpus"], comparison.failures) == ("none", [])
    assert "context/cudaSetDevice: needs 1 GPU" in comparison.skipped
    assert without_gpu["programs"]["nccl/no-communicator"]["observations"]


def altered(recording, program, subject, value):
    other = copy.deepcopy(recording)
    other["programs"][program]["observations"][subject]["observed"] = value
    return other


def test_only_a_difference_in_defined_behaviour_fails(virtual):
    defined = altered(virtual, "context/cudaSetDevice", "opens a context", "no")
    for pair in ((virtual, defined), (defined, virtual), (defined, defined)):
        (failure,) = compare(*pair).failures
        assert failure.startswith("context/cudaSetDevice") and failure.endswith("expected yes (cuda_runtime_api.h)")

    comparison = compare(virtual, altered(virtual, "blocking/memory", "cudaFree waits", "no"))
    assert comparison.failures == []
    assert [line for line in comparison.undefined if line.startswith("≠")] == [
        "≠ blocking/memory: cudaFree waits: yes on virtual GPUs; no on virtual GPUs"
    ]


def test_a_crash_fails_and_so_does_an_empty_recording(virtual):
    crashed = copy.deepcopy(virtual)
    crashed["programs"]["nccl/abort"] = {"observations": {}, "failed": "exit status -11", "log": ["last words"]}
    assert compare(virtual, crashed).failures == ["nccl/abort failed on virtual GPUs: exit status -11 | last words"]
    assert compare(virtual, virtual | {"programs": {}}).failures == ["no defined behaviour was seen to agree"]


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2}', json.dumps({"format": 1, "gpus": "none", "programs": {}})])
def test_what_is_no_virtual_recording_is_refused_by_name(tmp_path, text):
    (tmp_path / "given.json").write_text(text)
    finished = subprocess.run([sys.executable, compare_module.__file__, tmp_path / "given.json"], capture_output=True)
    assert finished.returncode == 2 and b"given.json" in finished.stderr


def test_a_fixture_is_judged_as_its_run_was_and_keeps_its_origin(harness):
    outcome = harness.command("test", "--out", harness.out, "--gpus", "virtual", "unequal-batches")
    archive = harness.folder / f"bug{fixtures.SUFFIX}"
    fixtures.save(harness.out / outcome.result["scenarios"][0]["bug"]["folder"], archive)
    found, expected = fixtures.judge(archive, harness.program, harness.folder / "scratch")
    assert found == expected
    assert (found["gpus"], [finding["kind"] for finding in found["findings"]]) == ("virtual", ["uneven-batches"])
    assert archive.stat().st_size < 1 << 20
