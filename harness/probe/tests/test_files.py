"""Files that several ranks use. Sleeps make the timing lucky, which must change nothing."""

import sys

IMPORTS = """
import fcntl, json, pathlib
import numpy

def write(path, mode="w"):
    with open(path, mode) as file:
        file.write("text")

def read(path):
    with open(path) as file:
        return file.read()

def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)
"""


def test_races_are_found_by_the_order_of_collectives(harness):
    job = """
        time.sleep(0.1 * rank)
        torch.save(torch.ones(4), "both.pt")
        dist.barrier()

        if rank == 0:
            numpy.save("early.npy", numpy.ones(4))
        else:
            wait_for("early.npy")
            time.sleep(0.1)
            numpy.load("early.npy")
        dist.barrier()

        # Word goes only from the root to the others.
        if rank == 1:
            pathlib.Path("backwards.json").write_text("{}")
        dist.broadcast(torch.ones(1), 0)
        if rank == 0:
            wait_for("backwards.json")
            pathlib.Path("backwards.json").read_text()
        dist.barrier()

        if rank == 0:
            time.sleep(0.1)
            write("config.txt")
        else:
            read("config.txt")
        dist.barrier()
    """
    harness.write("old", "config.txt")
    outcome = harness.run(harness.job(job, imports=IMPORTS))
    assert {it for it, _ in outcome.findings} == {"file-race"}, outcome.stderr
    paths = [finding["path"] for finding in outcome.result["findings"]]
    assert paths == [str(harness.folder / it) for it in ("both.pt", "early.npy", "backwards.json", "config.txt")]
    assert outcome.source[0] == 'torch.save(torch.ones(4), "both.pt")'


def test_many_reads_leave_room_for_writes(harness):
    job = """
        for line in range(1100):
            exec(compile("\\n" * line + "read('config.txt')", "start.py", "exec"), globals())
        write("both.txt")
    """
    harness.write("old", "config.txt")
    outcome = harness.run(harness.job(job, imports=IMPORTS))
    assert outcome.findings == [("file-race", [])], outcome.stderr


def test_a_death_that_a_race_caused_is_no_finding(harness):
    job = """
        if rank == 0:
            with open("half.json", "w") as file:
                print("[1,", file=file, flush=True)
                time.sleep(60)
        wait_for("half.json")
        with open("half.json") as file:
            json.load(file)
    """
    outcome = harness.run(harness.job(job, imports=IMPORTS))
    assert outcome.findings == [("file-race", [])], outcome.stderr
    assert "JSONDecodeError" in outcome.stderr.partition("file-race")[2]


def test_ways_to_share_a_file_are_clean(harness):
    job = """
        def hand_over(name, signal, wait):
            if rank == 0:
                write(name)
                signal()
            else:
                wait()
                read(name)
            dist.barrier()

        token, store = torch.ones(1), dist.distributed_c10d._get_default_store()
        hand_over("barrier", dist.barrier, dist.barrier)
        hand_over("broadcast", *[lambda: dist.broadcast(token, 0)] * 2)
        hand_over("message", lambda: dist.send(token, 1), lambda: dist.recv(token, 0))
        hand_over("store", lambda: store.set("key", "1"), lambda: store.wait(["key"]))
        hand_over("marker", lambda: open("done", "w").close(), lambda: wait_for("done"))

        write("log", "a")
        write(f"own-{rank}")
        os.replace(f"own-{rank}", "renamed")
        read("renamed")
        open("touched", "w").close()
        with open("lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            print(os.getpid(), file=lock)
            write("cache")
        dist.barrier()
        with open("cache", "r+") as file:
            file.seek(rank)
            file.write("x")
    """
    outcome = harness.run(harness.job(job, imports=IMPORTS))
    outcome.assert_clean()
    assert "file-race" in outcome.checked


def test_one_path_on_two_disks_is_two_files(harness):
    program = harness.write("""
        import ctypes, pathlib
        import torch.distributed as dist

        dist.init_process_group("gloo")
        assert ctypes.CDLL(None).mount(b"none", b"scratch", b"tmpfs", 0, None) == 0
        pathlib.Path("scratch/data").write_text("text")
        dist.barrier()
        dist.destroy_process_group()
    """)
    (harness.folder / "scratch").mkdir()
    outcome = harness.run(["unshare", "--map-root-user", "--mount", sys.executable, program], "--ranks", "2")
    outcome.assert_clean()
    assert outcome.result["measures"]["files_written"] == 2
