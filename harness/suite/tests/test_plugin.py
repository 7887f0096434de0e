"""`pytest --ranksan`, on suites of its own."""

import json
import os
import sys
from pathlib import Path

import pytest
from junitparser import JUnitXml

# Forking the ranks pays for importing torch once.
JOBS = """
import os, subprocess, sys, tempfile, time
import pytest, torch, torch._dynamo
import torch.distributed as dist
import torch.multiprocessing as mp

def join(rank, store):
    on_gpus = torch.cuda.device_count() > 0
    if on_gpus:
        torch.cuda.set_device(rank)
        torch.set_default_device("cuda")
    dist.init_process_group("nccl" if on_gpus else "gloo", f"file://{store}", rank=rank, world_size=2)

def entry(rank, body, store):
    with open("pids", "a") as pids:
        print(os.getpid(), file=pids)
    join(rank, store)
    entry.kept = body(rank)
    dist.destroy_process_group()

def spawn(body):
    mp.start_processes(entry, (body, tempfile.mktemp(dir=os.getcwd())), 2, start_method="fork")

def reduces(rank):
    dist.all_reduce(total := torch.ones(1))
    assert total.item() == 2

def raises(rank):
    dist.barrier()
    if rank == 1:
        raise ValueError("<b>expected</b>")
    time.sleep(60)

def hangs(rank):
    dist.all_reduce(torch.ones(1)) if rank == 0 else dist.barrier()
    torch.ones(1).item()

def repeats_samples(rank):
    torch.manual_seed(0)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    for _ in range(6):
        model(torch.randn(4, 8)).sum().backward()
    return model
"""
SUITE = """
from jobs import *

@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_on_gpus(): spawn(reduces)
def test_hang(): spawn(hangs)
def test_after_the_hang(): spawn(reduces)
def test_expected_exception():
    with pytest.raises(mp.ProcessRaisedException):
        spawn(raises)
def test_silent_fault(): spawn(repeats_samples)
@pytest.mark.ranksan(allow="duplicate-shards")
def test_allowed_fault(): spawn(repeats_samples)
@pytest.mark.ranksan(expect="collective-mismatch")
def test_expected_hang(): spawn(hangs)
@pytest.mark.ranksan(expect="uneven-batches")
def test_missing_finding(): spawn(reduces)
@pytest.mark.ranksan(allow="no-such-kind")
def test_wrong_marker(): pass
def test_without_ranks(): torch.nn.Linear(2, 2)(torch.ones(2)).sum().backward()
def test_own_failure(): assert 1 + 1 == 3
"""
FAILURES = {
    "test_hang": "error[collective-mismatch]",
    "test_silent_fault": "error[duplicate-shards]",
    "test_missing_finding": "did not find the expected uneven-batches",
    "test_wrong_marker": "no-such-kind",
    "test_own_failure": "assert",
}


@pytest.fixture
def run(pytester):
    def run(suite, *options):
        pytester.makepyfile(jobs=JOBS, test_suite=suite)
        return pytester.runpytest_subprocess("--junitxml=junit.xml", *options, timeout=300)

    return run


def failures(pytester):
    cases = (case for suite in JUnitXml.fromfile(pytester.path / "junit.xml") for case in suite)
    return {case.name: case.result[0].text for case in cases if case.is_failure or case.is_error}


def survivors(pytester):
    processes = (Path("/proc", pid, "cmdline") for pid in (pytester.path / "pids").read_text().split())
    return [it for it in processes if it.exists() and b"pytest" in it.read_bytes()]


@pytest.mark.parametrize("options", [["--virtual-gpus", "2"], ["-n", "2"]], ids=["virtual GPUs", "xdist"])
def test_each_test_is_a_job(pytester, run, options):
    result = run(SUITE, "--ranksan", *options)
    on_gpus = "--virtual-gpus" in options
    result.assert_outcomes(passed=5 + on_gpus, skipped=not on_gpus, failed=len(FAILURES))
    found = failures(pytester)
    assert {name for name, text in FAILURES.items() if text in found.get(name, "")} == set(FAILURES), found
    result.stdout.fnmatch_lines(["*= ranksan =*", "FAILED test_suite.py::test_hang: error[[]collective-mismatch]*"])
    assert survivors(pytester) == []

    out = pytester.path / "ranksan-out"
    index = json.loads((out / "result.json").read_text())
    assert (index["verdict"], len(index["tests"])) == ("faulty", 7 + on_gpus)
    assert sorted(it["kind"] for it in index["findings"]) == ["collective-mismatch", "duplicate-shards"]
    assert all((out / it["folder"] / "report.html").exists() for it in index["tests"])
    assert "<b>expected" not in (out / "report.html").read_text()


def test_a_second_session_replaces_only_its_own_files(pytester, run):
    run(SUITE, "--ranksan", "-x", "-k", "silent or own_failure").assert_outcomes(failed=1)
    (folder,) = (pytester.path / "ranksan-out/tests").iterdir()
    (folder / "notes.txt").write_text("mine")
    result = run(SUITE, "--ranksan", "-k", "without_ranks")
    result.stdout.fnmatch_lines(["ranksan: inconclusive: no test started a job"])
    assert (result.ret, os.listdir(folder)) == (0, ["notes.txt"])


def test_a_stall_ends_its_test_only(pytester, run):
    suite = """
        from jobs import *

        def test_stall(): spawn(lambda rank: time.sleep(600) if rank else dist.barrier())
        def test_next(): spawn(reduces)
    """
    run(suite, "--ranksan", "--ranksan-options=--stall-timeout 4").assert_outcomes(passed=1, failed=1)
    assert "error[rank-stalled]" in failures(pytester)["test_stall"]
    assert survivors(pytester) == []


@pytest.mark.parametrize("options", [[], ["--virtual-gpus", "2"]], ids=["Gloo", "NCCL"])
def test_pytest_may_be_a_rank(pytester, run, options):
    suite = """
        from jobs import *

        def share(body):
            store = tempfile.mktemp(dir=os.getcwd())
            with subprocess.Popen([sys.executable, "-c", f"from jobs import *; entry(1, {body.__name__}, {store!r})"]):
                join(0, store)
                try:
                    body(0)
                finally:
                    dist.destroy_process_group()

        def test_hang(): share(hangs)
        def test_next(): share(reduces)
    """
    run(suite, "--ranksan", *options).assert_outcomes(passed=1, failed=1)
    assert "error[collective-mismatch]" in failures(pytester)["test_hang"]


def test_ranks_may_outlive_a_test(pytester, run):
    suite = """
        from jobs import *

        @pytest.fixture(scope="module")
        def on_ranks():
            with mp.get_context("fork").Pool(2) as pool:
                pool.starmap(join, [(rank, os.path.abspath("store")) for rank in range(2)], 1)
                yield lambda body: pool.map(body, range(2), 1)

        # A rank reads its task from a pipe, which could order the writes if no barrier came first.
        def writes(rank):
            dist.barrier()
            torch.save(rank, "shared.pt")
            dist.barrier()

        def writes_again(rank):
            dist.barrier()
            torch.save(rank, "other.pt")
            dist.barrier()

        def test_before(on_ranks): on_ranks(reduces)
        def test_race(on_ranks): on_ranks(writes)
        def test_after(on_ranks): on_ranks(reduces)
        @pytest.mark.ranksan(allow="file-race")
        def test_allowed_race(on_ranks): on_ranks(writes_again)
    """
    run(suite, "--ranksan").assert_outcomes(passed=3, failed=1)
    assert "error[file-race]" in failures(pytester)["test_race"]
    # The job ends in the last test's teardown, which must not cost that test its finding.
    out = pytester.path / "ranksan-out"
    tests = json.loads((out / "result.json").read_text())["tests"]
    assert [(it["name"].split("::")[1], it["passed"]) for it in tests] == [
        ("test_race", False),
        ("test_allowed_race", True),
    ]
    findings = json.loads((out / tests[1]["folder"] / "result.json").read_text())["findings"]
    assert [Path(it["path"]).name for it in findings if it["kind"] == "file-race"] == ["other.pt"]


def test_a_group_that_a_test_leaves_open_does_not_join_the_later_jobs(pytester, run):
    suite = """
        from jobs import *

        def test_leaks(): dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

        @pytest.mark.parametrize("number", range(2))
        def test_later(number):
            code = "from jobs import *; spawn(reduces)"
            subprocess.run([sys.executable, "-c", code], check=True)
    """
    run(suite, "--ranksan").assert_outcomes(passed=3)
    tests = json.loads((pytester.path / "ranksan-out/result.json").read_text())["tests"]
    assert [it["verdict"] for it in tests] == ["clean"] * 2


def test_without_the_flag_it_does_nothing(pytester, run):
    suite = """
        import os, pytest

        @pytest.mark.ranksan(expect="uneven-batches")
        def test_unwatched(): assert "RANKSAN_TESTS" not in os.environ
    """
    run(suite, "--strict-markers").assert_outcomes(passed=1)
    assert not (pytester.path / "ranksan-out").exists()


def test_wrong_use_is_refused(pytester, run):
    for options, said in (
        (["--virtual-gpus", "2"], "needs --ranksan"),
        (["--ranksan", "--virtual-gpus", "many"], "--virtual-gpus"),
        (["--ranksan", "--ranksan-options=--out 'a"], "No closing quotation"),
    ):
        result = run("def test_nothing(): pass", *options)
        assert result.ret != 0 and said in result.stderr.str()
    result = pytester.run(sys.executable, "-c", "import pytest; pytest.main(['--ranksan'])")
    assert "not pytest.main()" in result.stderr.str()
