"""The output folder may be reused, and may hold the user's own files."""

import json
import os
import resource
import signal

import pytest

FILES = ["junit.xml", "perfetto.json", "report.html", "result.json"]


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_later_command_replaces_only_ranksans_files(example, out):
    example("uneven-batches")
    assert names(out) == FILES
    (out / "notes.txt").write_text("mine")
    example("suite")
    assert names(out) == ["junit.xml", "notes.txt", "report.html", "result.json"]
    assert "scenarios" in json.loads((out / "result.json").read_text())


@pytest.mark.parametrize("name", FILES)
def test_a_users_file_of_the_same_name_is_refused_before_anything_is_written(example, out, name):
    out.mkdir()
    (out / name).write_text('{"format": 1, "accuracy": 0.9}')
    done = example("clean", check=False)
    assert done.returncode == 2
    assert f"{out / name} exists and RankSan did not write it" in done.stderr.decode()
    assert names(out) == [name]
    assert (out / name).read_text() == '{"format": 1, "accuracy": 0.9}'


def test_a_link_is_never_followed_or_replaced(example, out, tmp_path):
    example("clean")
    (out / "result.json").rename(tmp_path / "kept.json")
    (out / "result.json").symlink_to(tmp_path / "kept.json")
    assert example("uneven-batches", check=False).returncode == 2
    assert json.loads((out / "result.json").read_text())["verdict"] == "clean"


def test_a_file_that_does_not_fit_leaves_no_part_and_no_stale_report(example, out):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    example("clean")
    done = example("uneven-batches", check=False, preexec_fn=limit_file_size)
    assert f"cannot write {out / 'report.html'}: File too large" in done.stderr.decode()
    assert names(out) == ["junit.xml", "result.json"]


def test_a_folder_that_cannot_be_made_is_named(example, out):
    out.write_text("a file")
    assert f"cannot make the folder {out}" in example("clean", check=False).stderr.decode()


def test_reports_are_written_after_the_reader_of_the_output_has_left(example, out):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed_pipe:
        example("uneven-batches", stdout=closed_pipe)
    assert names(out) == FILES
