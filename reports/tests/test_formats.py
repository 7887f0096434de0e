"""Reads each format as its consumer would."""

import collections
import json
import os
import pty
import re
import tty
from urllib.parse import unquote

import junitparser
import pytest


def result_in(out):
    return json.loads((out / "result.json").read_text(encoding="ascii"))


def junit_cases(out):
    """Each case's outcome by name, once the counts that the file declares are found right."""
    (suite,) = junitparser.JUnitXml.fromfile(str(out / "junit.xml"))
    declared = (suite.tests, suite.failures, suite.errors, suite.skipped)
    suite.update_statistics()
    assert declared == (suite.tests, suite.failures, suite.errors, suite.skipped)
    return {case.name: type(case.result[0]).__name__ if case.result else "Passed" for case in suite}


def on_terminal(example, *arguments, env):
    reader, writer = pty.openpty()
    tty.setraw(writer)
    example(*arguments, env=env, stdout=writer)
    # A terminal hands on what was written in pieces, and later.
    os.write(writer, b"\0")
    shown = b""
    while not shown.endswith(b"\0"):
        shown += os.read(reader, 4096)
    os.close(reader)
    os.close(writer)
    return shown.decode()


@pytest.fixture
def on_github(example, tmp_path):
    """The annotations, as (level, properties, message), and the step summary."""

    def run(*arguments, workspace="/"):
        summary = tmp_path / "summary.md"
        summary.write_text("earlier\n")
        env = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": workspace, "GITHUB_STEP_SUMMARY": str(summary)}
        annotations = []
        for line in example(*arguments, env=env).stdout.decode().splitlines():
            assert "##[" not in line
            if line.lstrip().startswith("::"):
                level, properties, message = re.fullmatch(r"::(\w+) (.*?)::(.*)", line).groups()
                pairs = (each.split("=", 1) for each in properties.split(","))
                annotations.append((level, {key: unquote(value) for key, value in pairs}, unquote(message)))
        return annotations, summary.read_text()

    return run


def test_result_of_a_run(example, out):
    example("uneven-batches", "4")
    result = result_in(out)
    assert (result["format"], result["verdict"]) == (1, "faulty")
    (finding,) = result["findings"]
    assert (finding["kind"], finding["severity"], finding["ranks"]) == ("uneven-batches", "error", [3])
    assert [(each["rank"], each["line"]) for each in finding["locations"]] == [(0, 7), (3, 9), (0, 4)]
    assert result["hardware"] == {
        "gpus": "virtual",
        "count": 4,
        "model": None,
        "shared": False,
        "description": "4 virtual GPUs",
    }
    assert result["job"] == {
        "command": ["torchrun", "train.py"],
        "directory": "/project",
        "world_size": 4,
        "kernels": 0,
        "ended": "stopped",
        "exit_status": None,
        "seconds": 2.204,
    }


def test_result_of_a_suite_lists_only_unexpected_findings(example, out):
    assert example("suite").stdout.endswith(b"\n1 of 3 scenarios held\n")
    result = result_in(out)
    assert [(each["name"], each["passed"]) for each in result["scenarios"]] == [
        ("mended", True),
        ("undone", False),
        ("large", False),
    ]
    assert [(each["kind"], each["scenario"], each["variant"]) for each in result["findings"]] == [
        ("replica-divergence", "undone", "fixed")
    ]


@pytest.mark.parametrize(
    ("name", "not_passed"),
    [
        ("clean", {"duplicate-shards": "Skipped"}),
        ("stream-mismatch", {"duplicate-shards": "Skipped"}),
        ("rank-died", {"duplicate-shards": "Skipped", "rank-died": "Failure", "verdict": "Failure"}),
        ("strict", {"duplicate-shards": "Skipped", "stream-mismatch": "Failure", "verdict": "Failure"}),
        ("suppressed", {"duplicate-shards": "Skipped", "stream-mismatch": "Skipped"}),
        ("suite", {"undone": "Failure", "large": "Skipped"}),
    ],
)
def test_junit_outcomes(example, out, name, not_passed):
    example(name)
    assert {case: outcome for case, outcome in junit_cases(out).items() if outcome != "Passed"} == not_passed


def test_junit_of_an_inconclusive_run_has_no_pass(example, out):
    example("inconclusive")
    assert collections.Counter(junit_cases(out).values()) == {"Error": 1, "Skipped": 12}


def test_perfetto_export_has_every_event_and_no_overlap_on_a_thread(example, out):
    example("straggler", "3")
    events = json.loads((out / "perfetto.json").read_text())["traceEvents"]
    ranks = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    reductions = [event for event in events if event.get("cat") == "collectives"]
    assert collections.Counter((ranks[each["pid"]], each["args"]["late_us"]) for each in reductions) == {
        ("rank 0", 0): 24,
        ("rank 1", 20_000): 24,
        ("rank 2", 0): 24,
    }
    free_since = collections.defaultdict(float)
    for event in (event for event in events if event["ph"] == "X"):
        assert event["ts"] >= free_since[event["tid"]]
        free_since[event["tid"]] = event["ts"] + event["dur"]


def test_a_pipe_gets_plain_lines(example):
    shown = example("uneven-batches").stdout.decode()
    assert shown.startswith("error[uneven-batches]: ")
    assert not re.search(r"[\x1b\r]|^::", shown, re.MULTILINE)


def test_a_terminal_gets_colour_and_a_live_line_that_is_erased(example):
    assert on_terminal(example, "rank-died", env={}).startswith("2 ranks, step 12\r\x1b[K\x1b[1;31merror[rank-died]")


def test_no_color_keeps_the_live_line_and_a_dumb_terminal_gets_neither(example):
    assert re.findall(r"\x1b.{2}", on_terminal(example, "rank-died", env={"NO_COLOR": "1"})) == ["\x1b[K"]
    assert "\x1b" not in on_terminal(example, "rank-died", env={"TERM": "dumb"})


def test_github_annotates_the_line_of_the_rank_to_blame(on_github):
    [(level, properties, message)], summary = on_github("uneven-batches")
    assert (level, properties) == (
        "error",
        {"file": "project/train.py", "line": "9", "title": "RankSan: uneven-batches"},
    )
    assert "\n  help: give every rank" in message
    assert summary.startswith("earlier\n\n### RankSan: faulty, 1 error\n")
    assert "train.py:9  dist.barrier()" in summary


def test_github_names_no_file_outside_the_repository(on_github):
    [(level, properties, _)], _ = on_github("stream-mismatch", workspace="/elsewhere")
    assert (level, list(properties)) == ("warning", ["title"])


def test_github_hears_of_what_is_not_a_pass(on_github):
    assert on_github("clean")[0] == []
    assert "the probe never loaded" in on_github("inconclusive")[0][0][2]
    assert [(level, properties["title"]) for level, properties, _ in on_github("suite")[0]] == [
        ("error", "RankSan: scenario undone failed"),
        ("warning", "RankSan: scenario large skipped"),
        ("error", "RankSan: replica-divergence in undone, fixed variant"),
    ]


def test_a_missing_step_summary_does_not_fail_the_command(example, tmp_path):
    done = example("clean", env={"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(tmp_path / "no/summary")})
    assert b"cannot write the step summary" in done.stderr


@pytest.mark.parametrize(("name", "annotation_count"), [("text", 12), ("suite", 26)])
def test_job_text_stays_text(example, on_github, out, awkward_text, name, annotation_count):
    shown = example(name, awkward_text).stdout.decode()
    assert r"\x1b[31m" in shown
    assert all(line.isprintable() for line in shown.split("\n"))
    assert result_in(out)["findings"][0]["message"] == awkward_text.decode(errors="replace")
    assert len(junit_cases(out)) > 0
    if name == "text":
        assert json.loads((out / "perfetto.json").read_text(encoding="ascii"))["traceEvents"]

    annotations, summary = on_github(name, awkward_text)
    assert len(annotations) == annotation_count
    assert re.findall(r"<[^>]*>", summary) == ["<pre>", "</pre>"]


def test_the_environment_is_not_stored(example, out):
    example("all-kinds", env={"ACCESS_TOKEN": "not-for-reports"})
    assert [path.name for path in out.iterdir() if b"not-for-reports" in path.read_bytes()] == []
