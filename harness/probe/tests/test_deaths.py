"""The first cause of a death and its line, however the rank goes."""

import os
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
    assert outcome.result["gaps"] == []


@pytest.mark.parametrize(("how", "words"), [("throw", "a bad sample"), ("crash", "SIGSEGV"), ("exit", "exit(0)")])
def test_a_cpp_rank_on_plain_libtorch(harness, how, words):
    program = Path(os.environ["RANKSAN_BUILD"], "harness/probe/plain_libtorch_job")
    outcome = harness.run([program, how], "--ranks", "2")
    assert outcome.findings == [("rank-died", [1])]
    assert words in outcome.message
    assert outcome.source[0].startswith(f'if (how == "{how}")')
