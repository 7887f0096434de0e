"""The first cause of a death and its line, however the rank goes."""

import os
import signal
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("death", "words"),
    [
        ("raise SystemExit", "SystemExit"),
        ("sys.exit(0)", "exit(0)"),
        ("os._exit(0)", "exit(0)"),
        ("raise KeyError('swallowed')", "KeyError: 'swallowed'"),
        ("ctypes.string_at(8)", "SIGSEGV"),
    ],
)
def test_a_python_rank(harness, death, words):
    job = f"""
        try:
            for step in range(3):
                dist.all_reduce(torch.ones(1))
                if (rank, step) == (1, 1):
                    {death}
        except KeyError:
            traceback.print_exc()
    """
    outcome = harness.run(harness.job(job, imports="import ctypes, traceback"))
    assert outcome.findings == [("rank-died", [1])]
    assert words in outcome.message
    assert outcome.source[0] == death


def test_a_rank_killed_while_it_writes_its_trace(harness):
    job = """
        if rank == 1:
            signal.setitimer(signal.ITIMER_REAL, 0.3)
        while True:
            dist.all_reduce(torch.ones(1))
    """
    outcome = harness.run(harness.job(job))
    assert outcome.findings == [("rank-died", [1])]
    assert "SIGALRM" in outcome.message
    assert outcome.result["gaps"] == []


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_killed_rank_whose_launcher_has_ended_the_job_before_ranksan_looks(harness, name):
    job = f"""
        dist.all_reduce(torch.ones(1))
        if rank == 1:
            Path("launcher").write_text(str(os.getppid()))
            while not Path("go").exists():
                time.sleep(0.05)
            signal.raise_signal(signal.{name})
        time.sleep(600)
    """
    ranksan = harness.start("run", "--out", harness.out, "--", *harness.job(job, imports="from pathlib import Path"))
    launcher = harness.folder / "launcher"
    harness.wait_until(lambda: launcher.exists() and launcher.read_text())
    ranksan.send_signal(signal.SIGSTOP)
    try:
        harness.write("", "go")
        harness.wait_until(lambda: "State:\tZ" in Path("/proc", launcher.read_text(), "status").read_text())
    finally:
        ranksan.send_signal(signal.SIGCONT)
    outcome = harness.finish(ranksan)
    assert outcome.findings == [("rank-died", [1])]
    assert outcome.message == f"rank 1 was killed by {name}"
    assert harness.command("report", "--out", harness.out, harness.out).findings == outcome.findings


def test_ranks_that_are_all_killed_alike(harness):
    job = """
        dist.all_reduce(torch.ones(1))
        os.kill(0, signal.SIGKILL)
    """
    # The launcher goes with its ranks, and ranksan is in another process group.
    outcome = harness.run(["setsid", "--wait", *harness.job(job)])
    assert outcome.findings == [("job-failed", [])]


@pytest.mark.parametrize(("how", "words"), [("throw", "a bad sample"), ("crash", "SIGSEGV"), ("exit", "exit(0)")])
def test_a_cpp_rank_on_plain_libtorch(harness, how, words):
    program = Path(os.environ["RANKSAN_BUILD"], "harness/probe/plain_libtorch_job")
    outcome = harness.run([program, how], "--ranks", "2")
    assert outcome.findings == [("rank-died", [1])]
    assert words in outcome.message
    assert outcome.source[0].startswith(f'if (how == "{how}")')
