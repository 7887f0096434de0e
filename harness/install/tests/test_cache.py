"""A part is built once, whoever asks and however the build ends."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path


def start_together(harness, pretend, count):
    (pretend.tools / "hold").touch()
    runs = [pretend.start(f"out-{number}") for number in range(count)]
    harness.wait_until(lambda: pretend.builds and sum("waiting for another" in r.printed() for r in runs) == count - 1)
    return runs


def test_runs_that_start_together_build_once(harness, pretend):
    runs = start_together(harness, pretend, 6)
    assert all(run.printed("out") == "" for run in runs)
    (pretend.tools / "hold").unlink()
    (folder,) = {harness.finish(run).stdout.strip() for run in runs}
    assert Path(folder).is_relative_to(pretend.cache) and (Path(folder) / "fit").exists()

    later = harness.finish(pretend.start("later"))
    assert (later.stdout.strip(), len(pretend.builds)) == (folder, 1)
    assert "building" not in later.stderr


def test_a_long_build_shows_its_progress(harness, pretend):
    (run,) = start_together(harness, pretend, 1)
    harness.wait_until(lambda: "2 of 7 steps done, after" in run.printed())
    (pretend.tools / "hold").unlink()
    assert harness.finish(run).stdout != ""


def test_a_prebuilt_part_needs_no_tools_and_serves_only_its_own_build(harness, pretend):
    package = harness.folder / "prefix/lib/ranksan/python"
    shutil.copytree(harness.program.resolve().parents[1] / "lib/ranksan/python", package)

    def describe():
        command = [pretend.python, package / "ranksan/install/__main__.py", "describe"]
        return json.loads(subprocess.check_output(command, env={"PATH": ""}).split(b" ", 1)[1])

    (part := package.parent / "prebuilt/2.99.0/lib/ranksan").mkdir(parents=True)
    (part / "fit").write_text(f"0 another-python {describe()['identity']}\n")
    assert (describe()["parts"]["probe"], describe()["obstacles"].get("probe")) == (str(part), None)
    pretend.torch.joinpath("lib/libtorch_cpu.so").write_text("rebuilt")
    assert describe()["parts"]["probe"] == ""


def test_a_failure_is_shared_and_a_later_run_tries_again(harness, pretend):
    (pretend.tools / "broken").touch()
    runs = start_together(harness, pretend, 3)
    (pretend.tools / "hold").unlink()
    for outcome in map(harness.finish, runs):
        assert (outcome.status, outcome.stdout) == (2, "")
        assert "error: no such member" in outcome.stderr
    assert len(pretend.builds) == 1

    (pretend.tools / "broken").unlink()
    assert harness.finish(pretend.start("later")).stdout != ""
    assert len(pretend.builds) == 2


def test_a_build_cleans_up_however_often_it_is_asked_to_stop(harness, pretend):
    (run,) = start_together(harness, pretend, 1)
    builder = os.pidfd_open(int(Path(f"/proc/{pretend.builds[0]}/stat").read_text().split()[3]))
    with contextlib.suppress(ProcessLookupError):
        while run.poll() is None:
            signal.pidfd_send_signal(builder, signal.SIGTERM)
            time.sleep(0.001)
    os.close(builder)
    harness.finish(run)
    assert [*pretend.tools.glob("ranksan-build-*"), *pretend.cache.glob("*/*unfinished*")] == []


def test_a_killed_run_leaves_nothing_and_the_next_takes_over(harness, pretend):
    runs = start_together(harness, pretend, 2)
    builder, waiter = sorted(runs, key=lambda run: "waiting" in run.printed())
    builder.kill()
    harness.wait_until(lambda: len(pretend.builds) == 2)
    assert not Path(f"/proc/{pretend.builds[0]}").exists()
    (pretend.tools / "hold").unlink()
    assert harness.finish(waiter).stdout != ""
    assert [*pretend.tools.glob("ranksan-build-*"), *pretend.cache.glob("*/*unfinished*")] == []


def test_a_changed_pytorch_gets_new_parts_and_a_copy_shares_them(harness, pretend):
    first = harness.finish(pretend.start("out")).stdout
    harness.environment["PYTHONPATH"] = str(shutil.copytree(pretend.torch, harness.folder / "copy/torch").parent)
    assert harness.finish(pretend.start("out")).stdout == first
    (harness.folder / "copy/torch/lib/libtorch_cpu.so").write_text("rebuilt")
    assert harness.finish(pretend.start("out")).stdout not in ("", first)
    assert len(pretend.builds) == 2


def test_the_pytorch_of_the_build_needs_no_cache(harness, pretend):
    outcome = harness.run(["sh", "-c", "echo $RANKSAN_PROBE_FOLDER"])
    assert Path(outcome.stdout.strip()) == harness.program.resolve().parents[1] / "lib/ranksan"
    assert not pretend.cache.exists()
