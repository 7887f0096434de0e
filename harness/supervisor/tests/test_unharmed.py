"""Signals, suspensions and RankSan's own failures cost a job nothing."""

import os
import pty
import signal
import sys
import time

import pytest

WAITS_FOR_GO = """
    dist.barrier()
    open(f"ready-{rank}", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.05)
    dist.barrier()
"""
# It counts its signals for a while after the first, and saves the count.
SAVES_ON_SIGNAL = """
    import signal, sys, time
    got = []
    signal.signal(signal.SIGTERM, lambda *_: got.append(1))
    open("ready", "w").close()
    while not got:
        time.sleep(0.01)
    time.sleep(1)
    open("saved", "w").write(str(len(got)))
    sys.exit(99)
"""


def wait_for_both(harness, name):
    harness.wait_until(lambda: all((harness.folder / f"{name}-{rank}").exists() for rank in (0, 1)))


def start(harness, command, *flags, **options):
    return harness.start("run", "--out", harness.out, *flags, "--", *command, **options)


def test_ctrl_c_reaches_the_job_and_is_nobodys_fault(harness):
    keyboard, terminal = pty.openpty()

    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.close(os.open(os.ttyname(terminal), os.O_RDWR))

    command = ["run", "--out", harness.out, "--", *harness.job(WAITS_FOR_GO)]
    process = harness.start(*command, start_new_session=True, preexec_fn=take_terminal)
    wait_for_both(harness, "ready")
    os.write(keyboard, b"\x03")
    outcome = harness.finish(process)
    assert (outcome.status, outcome.findings) == (3, [])
    assert "KeyboardInterrupt" in outcome.stderr
    assert not harness.survivors()


def test_other_signals_are_passed_on(harness):
    script = "trap 'echo requeue' USR1; trap 'echo saved; exit 0' TERM; echo ready; while :; do sleep 0.05; done"
    process = harness.start("run", "--out", harness.out, "--", "sh", "-c", script)
    for seen, sent in [("ready", signal.SIGUSR1), ("requeue", signal.SIGTERM)]:
        harness.wait_until(lambda seen=seen: seen in process.printed("out"))
        process.send_signal(sent)
    outcome = harness.finish(process)
    assert (outcome.status, outcome.stdout) == (3, "ready\nrequeue\nsaved\n")


@pytest.mark.parametrize("to", ["ranksan", "every process", "ranksan last", "the process group"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_preempted_job_hears_of_it_once_and_is_waited_for(harness, to, wrapped):
    # The outer script may see the inner one die before its own signal comes, and must then end with the same status.
    wrapper = ["bash", "-c", '"$@"; status=$?; echo ended; exit $status', "wrapper"] * 2 if wrapped else []
    process = start(harness, [*wrapper, sys.executable, harness.write(SAVES_ON_SIGNAL)], start_new_session=True)
    harness.wait_until((harness.folder / "ready").exists)
    targets = {
        "ranksan": [process.pid],
        "every process": harness.tree(process.pid),
        "ranksan last": harness.tree(process.pid)[::-1],
        "the process group": [-process.pid],
    }
    harness.send(targets[to], signal.SIGTERM)
    outcome = harness.finish(process)
    assert (harness.folder / "saved").read_text() == "1"
    assert (outcome.status, outcome.result["job"]["ended"]) == (3 if wrapped else 99, "interrupted")


def test_a_job_that_stops_well_when_asked_is_clean_and_has_a_report_before_that(harness):
    script = harness.write("""
        import os, signal, time, torch.distributed as dist
        got = []
        signal.signal(signal.SIGTERM, lambda *_: got.append(1))
        dist.init_process_group("gloo")
        open(f"ready-{dist.get_rank()}", "w").close()
        while len(got) < 2:
            time.sleep(0.05)
        dist.barrier()
        dist.destroy_process_group()
    """)
    process = start(harness, [sys.executable, script], "--ranks", "2")
    wait_for_both(harness, "ready")
    process.terminate()
    harness.wait_until((harness.out / "report.html").exists)
    time.sleep(1)  # Signals that come together are one.
    process.terminate()
    harness.finish(process).assert_clean()


def test_a_rank_that_fails_does_not_cut_another_ones_checkpoint_short(harness):
    script = harness.write("""
        import os, sys, time, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.barrier()
        if dist.get_rank() == 1:
            os._exit(99)
        with open("saved", "w", buffering=1) as out:
            for part in range(30):
                print(part, file=out)
                time.sleep(0.1)
        time.sleep(600)
    """)
    outcome = harness.run([sys.executable, script], "--ranks", "2")
    assert (outcome.status, outcome.findings) == (99, [("rank-died", [1])])
    assert len((harness.folder / "saved").read_text().split()) == 30


def test_what_a_failed_job_leaves_running_is_left_to_finish(harness):
    outcome = harness.run(["sh", "-c", "(until test -e go; do sleep 0.05; done; touch uploaded) & exit 1"])
    assert outcome.status == 1
    (harness.folder / "go").touch()
    harness.wait_until((harness.folder / "uploaded").exists)


@pytest.mark.parametrize("with_ranksan", [True, False])
def test_a_suspension_does_not_count_as_waiting(harness, with_ranksan):
    job = """
        dist.barrier()
        open(f"ready-{rank}", "w").close()
        while rank == 0 and not os.path.exists("go"):
            time.sleep(0.05)
        dist.barrier()
    """
    process = start(harness, harness.job(job), "--stall-timeout", "5")
    wait_for_both(harness, "ready")
    suspended = harness.tree(process.pid)[0 if with_ranksan else 1 :]
    harness.send(suspended, signal.SIGSTOP)
    time.sleep(6)
    harness.send(suspended, signal.SIGCONT)
    time.sleep(0.5)
    (harness.folder / "go").touch()
    harness.finish(process).assert_clean()


@pytest.mark.parametrize(("number", "status", "expected"), [(signal.SIGSEGV, 0, 3), (signal.SIGABRT, 99, 99)])
def test_a_crash_of_ranksan_leaves_the_job_its_signals_and_its_status(harness, number, status, expected):
    script = f"trap 'echo saved; exit {status}' TERM; echo ready; while :; do sleep 0.05; done"
    process = start(harness, ["sh", "-c", script])
    harness.wait_until(lambda: process.printed("out"))
    process.send_signal(number)
    harness.wait_until(lambda: "crashed" in process.printed())
    process.terminate()
    outcome = harness.finish(process)
    assert (outcome.status, outcome.stdout, outcome.result["verdict"]) == (expected, "ready\nsaved\n", "inconclusive")
    assert "RankSan crashed" in outcome.result["gaps"][0]


def test_an_exception_in_ranksan_leaves_the_job_running(harness):
    job = """
        if rank == 0:
            with open(os.environ["RANKSAN_TRACE"] + "/1-1.trace", "wb") as later_format:
                later_format.write(b"RANKSAN\\n" + (99).to_bytes(4, "little") + bytes(20000))
        while not os.path.exists("go"):
            time.sleep(0.05)
        dist.barrier()
        print("finished")
    """
    process = start(harness, harness.job(job))
    harness.wait_until(lambda: "RankSan failed" in process.printed())
    (harness.folder / "go").touch()
    outcome = harness.finish(process)
    assert (outcome.status, outcome.stdout.count("finished"), outcome.result["job"]["exit_status"]) == (3, 2, 0)
