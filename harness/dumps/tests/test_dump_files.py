"""Which files are read, and which are refused."""

import json
import os
import pickle

import pytest
from recorder import job, report, write


def mismatched(size=12, **options):
    return [
        rank.call().call(shape=(5 if number == size - 2 else 4,)) for number, rank in enumerate(job(size, **options))
    ]


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize(
    "name", ["{}", "job123{}", "run 7_{}", "r{:04}.pkl", "rank{}_1735000000.json", "trace-{}.on-host9", "rank{}/fr.pkl"]
)
def test_the_rank_is_read_from_any_name(harness, name, listed):
    folder = harness.folder / "dumps"
    for rank in range(12):
        (folder / name.format(rank)).parent.mkdir(parents=True, exist_ok=True)
    outcome = report(harness, write(folder, mismatched(listed=listed), name=name))
    assert outcome.findings == [("collective-mismatch", [10])]
    assert outcome.result["job"]["world_size"] == 12


def test_other_files_are_left_alone_and_a_pickle_is_preferred_to_its_json(harness):
    folder = write(harness.folder / "dumps", mismatched(3))
    ranks = mismatched(3)
    for entry in (entry for rank in ranks for entry in rank.entries):
        del entry["frames"]
    write(folder, ranks, name="trace_{}.json")
    (folder / "train_0.log").write_text("pg_config\n")
    (folder / "metrics_1.json").write_text('{"loss": 1}')
    (folder / "state_2.pkl").write_bytes(pickle.dumps({"step": os.getcwd}))
    (folder / "empty").touch()
    os.mkfifo(folder / "trace_9")
    for _ in range(2):
        outcome = harness.command("report", "--out", folder, folder)
        assert outcome.status == 1
        assert "rank 1 issued" in outcome.stdout and "train.py:2" in outcome.stdout


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_dumps_that_python_saved_again_are_read(harness, protocol):
    first, second, third = (rank.call(times=1500).dump() for rank in mismatched(3))
    (harness.folder / "d0").write_bytes(pickle.dumps(first, protocol))
    (harness.folder / "d1").write_bytes(pickle.dumps(second, protocol))
    (harness.folder / "d2").write_text(json.dumps(third, indent=2) + "\n\n", encoding="utf-8-sig", newline="\r\n")
    assert report(harness, "d2", "d0", "d1", ".").findings == [("collective-mismatch", [1])]


def altered(**changes):
    dump = mismatched(3)[1].dump()
    dump["entries"][1] |= changes
    return pickle.dumps(dump, 2)


def memo_bomb():
    value = []
    for _ in range(12):
        value = [value] * 8
    return altered(extra=value)


def wide_bomb():
    entry = mismatched(3)[1].entries[0]
    entry["input_sizes"] = [[1] * 10_000] * 100
    return pickle.dumps({"version": "2.10", "pg_config": {}, "entries": [entry] * 10_000}, 2)


def loop():
    value = []
    value.append(value)
    return altered(extra=value)


DAMAGE = {
    "it is empty": lambda: b"",
    "the pickle is cut short": lambda: altered()[:-40],
    "the JSON is damaged or cut short": lambda: b'{"version": "2.10", "pg_config"',
    "neither JSON nor a pickle": lambda: b"\0" * 100,
    "asks to run code": lambda: b"\x80\x02cos\nmkdir\nX\x03\0\0\0ran\x85R.",
    "cut short, at byte 7": lambda: b"\x80\x02X\xff\xff\xff\xff",
    "its memo has a gap": lambda: b"\x80\x02]r\xff\xff\xff\xff.",
    "a value that it never stored": lambda: b"\x80\x02h\x07.",
    "nested deeper than the limit of 32 levels": lambda: b"\x80\x02" + b"]" * 10**5 + b"a" * (10**5 - 1) + b".",
    "nested deeper than the limit": lambda: b'{"a":' + b"[" * 10**6,
    "more than the limit of 16777216 values": lambda: b"\x80\x02" + b"N" * (2**24 + 1),
    "repeated references expand it": memo_bomb,
    "past the limit of": wide_bomb,
    "holds itself": loop,
    "holds no dict": lambda: pickle.dumps([1], 2),
    "it has format 3.0": lambda: pickle.dumps({"version": "3.0"}, 2),
    '"collective_seq_id" is not a count': lambda: altered(collective_seq_id=-1),
    '"input_sizes" is not a list': lambda: altered(input_sizes=[4]),
    '"profiling_name" is missing': lambda: altered(profiling_name=None),
    "within the limit of 4096 bytes": lambda: altered(profiling_name="x" * 5000),
    "below the limit of 131072": lambda: pickle.dumps({"version": "2.10", "pg_config": {"0": {"ranks": "[9999999]"}}}),
}


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize("alone", [False, True])
def test_a_damaged_dump_is_refused_by_name(harness, cause, alone):
    folder = write(harness.folder / "dumps", [] if alone else mismatched(3))
    (folder / "trace_1").write_bytes(DAMAGE[cause]())
    outcome = report(harness, folder)
    assert outcome.status == 2
    assert "trace_1 as a Flight Recorder dump" in outcome.stderr and cause in outcome.stderr
    assert not (harness.folder / "ran").exists() and not harness.out.exists()


def test_a_file_past_the_size_limit_is_not_read(harness):
    folder = write(harness.folder / "dumps", mismatched(3))
    os.truncate(folder / "trace_2", 1 << 40)
    assert "trace_2 as a Flight Recorder dump: it is larger than the limit" in report(harness, folder).stderr


def test_dumps_that_cannot_be_of_one_job_are_refused(harness):
    folder = write(harness.folder / "dumps", mismatched(3))
    (folder / "trace_2").rename(folder / "trace_7")
    assert "trace_7 is the dump of rank 7, but" in report(harness, folder).stderr
    (folder / "trace_7").rename(folder / "older_1")
    assert "are both dumps of rank 1" in report(harness, folder).stderr
    (folder / "older_1").rename(folder / "older")
    assert "cannot tell which rank wrote" in report(harness, folder).stderr
    assert "diff compares watched runs" in harness.command("diff", folder / "trace_0", folder / "trace_1").stderr


def test_a_dump_cannot_quote_a_file_that_is_no_source(harness):
    ranks = mismatched(3)
    for rank, name in zip(ranks, ["train.py", "private.txt", "train.py"], strict=True):
        rank.entries[1]["frames"][0]["filename"] = str(harness.write(f"first\ntext of {name}\n", name))
    printed = report(harness, write(harness.folder / "dumps", ranks)).stdout + (harness.out / "report.html").read_text()
    assert "text of train.py" in printed and "text of private.txt" not in printed
