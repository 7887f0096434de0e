"""Races between streams, in real jobs on virtual GPUs."""

import ast
import sys
from pathlib import Path

PROGRAM = Path(__file__).with_name("race_cases.py")
SOURCE = PROGRAM.read_text()
CASES = {
    it.name: range(it.lineno, it.end_lineno + 1) for it in ast.parse(SOURCE).body if isinstance(it, ast.FunctionDef)
}


def run_cases(harness, variant, *flags):
    return harness.run([sys.executable, PROGRAM, variant], "--ranks", "2", "--virtual-gpus", "2", *flags)


def results(outcome):
    return dict(line.split() for line in outcome.stdout.splitlines())


def test_each_race_is_one_finding_at_its_line(harness):
    outcome = run_cases(harness, "bug")
    found = {}
    for finding in outcome.result["findings"]:
        assert finding["kind"] == "stream-race", outcome.stderr
        (line,) = {it["line"] for it in finding["locations"] if SOURCE.splitlines()[it["line"] - 1].endswith("# races")}
        (name,) = (name for name, lines in CASES.items() if line in lines)
        assert found.setdefault(name, finding) is finding, outcome.stderr
    assert set(found) == set(CASES), outcome.stderr
    waits = {name: finding["missing_wait"] for name, finding in found.items()}
    assert waits["read_before_the_write"].startswith("torch.cuda.current_stream().wait_stream(")
    assert waits["freed_without_record_stream"] == "data.record_stream(torch.cuda.default_stream())"
    assert waits["collective_without_wait"] == "work.wait()"
    assert waits["host_reads_a_copy_early"] == "torch.cuda.default_stream().synchronize()"


def test_delays_change_only_the_results_of_races_and_repeat(harness):
    outcome = run_cases(harness, "fixed")
    outcome.assert_clean()
    assert "stream-race" in outcome.checked
    right = results(outcome)
    for seed in "12":
        outcome = run_cases(harness, "fixed", "--delay-streams", seed)
        outcome.assert_clean()
        assert results(outcome) == right
    first, again = (results(run_cases(harness, "bug", "--delay-streams", "1")) for _ in range(2))
    assert first == again
    assert {"host_reads_a_copy_early", "host_refills_a_pinned_buffer"} < {it for it in CASES if first[it] != right[it]}


def test_it_can_be_turned_off(harness):
    outcome = run_cases(harness, "bug", "--no-check-races")
    outcome.assert_clean()
    assert "stream-race" in outcome.kinds_with("not applicable")


def test_a_process_without_a_group_is_checked_also_under_a_profiler(harness):
    program = harness.write("""
        import torch

        side = torch.cuda.Stream()
        model = torch.nn.Linear(8, 8).cuda()
        with torch.profiler.profile():
            for wait in (True, False):
                torch.cuda.synchronize()
                with torch.cuda.stream(side):
                    batch = torch.ones(4, 8, device="cuda")
                if wait:
                    torch.cuda.current_stream().wait_stream(side)
                    model(batch).sum().backward()
                else:
                    batch.sum()  # here
    """)
    outcome = harness.run([sys.executable, program], "--virtual-gpus", "1")
    assert outcome.findings == [("stream-race", [])], outcome.stderr
    assert "batch.sum()  # here" in outcome.source
    assert outcome.result["findings"][0]["missing_wait"] == "torch.cuda.current_stream().wait_stream(side)"


def test_a_race_of_a_wrapper_on_a_side_stream_is_part_of_the_mismatch(harness):
    job = """
        net = torch.nn.Linear(4, 1).cuda()
        with torch.cuda.stream(torch.cuda.Stream()):
            model = DDP(net)
        loss = model(torch.full((2, 4), float(rank), device=device)).sum()
        if {trains}:
            loss.backward()
    """
    outcome = harness.run(harness.job(job.format(trains=True), backend="nccl"), "--virtual-gpus", "2")
    assert outcome.warnings == ["stream-mismatch"]
    assert "they race too" in outcome.stderr
    outcome = harness.run(harness.job(job.format(trains=False), backend="nccl"), "--virtual-gpus", "2")
    assert outcome.findings == [("stream-race", [])], outcome.stderr
