"""Runs the built `ranksan` on small jobs, as a user would."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

BUILD = Path(os.environ.get("RANKSAN_BUILD", Path(__file__).parents[1] / "build"))
RANKSAN = BUILD / "bin/ranksan"

# Forking the ranks pays for importing torch once. The body's variables are never freed: a DDP that outlives its Gloo
# group joins the group's threads with the GIL held, and PyTorch deadlocks if one of them is still freeing a tensor.
FORKING_JOB = """\
import os, signal, sys, tempfile, time
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel as DDP
{imports}

def main(rank, store):
    device = torch.device("cuda", rank) if {backend!r} == "nccl" else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group({backend!r}, f"file://{{store}}", rank=rank, world_size={ranks})
{body}
    main.kept = locals()
    dist.destroy_process_group()

store = tempfile.mktemp(dir=".")
torch.multiprocessing.start_processes(main, (os.path.abspath(store),), {ranks}, start_method="fork")
"""


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    out: Path
    timed: bool = False

    @property
    def result(self):
        """On a shared machine one core may truly be slower than the other, so only a timed test sees stragglers."""
        result = json.loads((self.out / "result.json").read_text())
        if "findings" in result and not self.timed:
            result["findings"] = [it for it in result["findings"] if it["kind"] != "straggler"]
        return result

    @property
    def findings(self):
        return [(finding["kind"], finding["ranks"]) for finding in self.result["findings"]]

    @property
    def message(self):
        return self.result["findings"][0]["message"]

    @property
    def source(self):
        """The text of the first finding's lines."""
        places = self.result["findings"][0]["locations"]
        return [Path(place["file"]).read_text().splitlines()[place["line"] - 1].strip() for place in places]

    @property
    def warnings(self):
        """The findings' kinds, of a job that is clean in spite of them."""
        assert (self.status, self.result["verdict"]) == (0, "clean"), self.stderr
        return [finding["kind"] for finding in self.result["findings"]]

    def kinds_with(self, status):
        return {entry["kind"] for entry in self.result["coverage"] if entry["status"] == status}

    @property
    def checked(self):
        return self.kinds_with("checked")

    def assert_clean(self, unchecked=()):
        """Every check that applies must have run, but for those that the test expects not to."""
        assert (self.status, self.result["verdict"], self.findings) == (0, "clean", []), self.stderr
        assert self.kinds_with("could not check") == set(unchecked), self.stderr


class Harness:
    program = RANKSAN
    scenarios = BUILD / "share/ranksan/scenarios"
    timed = False

    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "out"
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
        self.environment |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        self._started = []

    def write(self, text, name="train.py"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def job(self, body, ranks=2, backend="gloo", imports=""):
        body = textwrap.indent(textwrap.dedent(body), "    ")
        return [
            sys.executable,
            self.write(FORKING_JOB.format(body=body, ranks=ranks, backend=backend, imports=imports)),
        ]

    def start(self, *arguments, prefix=(), **options):
        """Output goes to files, so that a job which outlives ranksan cannot block a test."""
        log = self.folder / f"log-{len(self._started)}"
        with open(f"{log}.out", "w") as stdout, open(f"{log}.err", "w") as stderr:
            options = {"cwd": self.folder, "env": self.environment, "stdin": subprocess.DEVNULL} | options
            process = subprocess.Popen([*prefix, self.program, *arguments], stdout=stdout, stderr=stderr, **options)
        process.printed = lambda stream="err": Path(f"{log}.{stream}").read_text(errors="replace")
        self._started.append(process)
        return process

    def finish(self, process, out=None):
        status = process.wait(timeout=240)
        return Outcome(status, process.printed("out"), process.printed(), out or self.out, self.timed)

    def command(self, *arguments, **options):
        return self.finish(self.start(*arguments, **options))

    def run(self, command, *flags, **options):
        return self.command("run", "--out", self.out, *flags, "--", *command, **options)

    @staticmethod
    def wait_until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.05)

    @classmethod
    def tree(cls, pid):
        """The process and all that it has started."""
        pids = [pid]
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{pid}/task").glob("*/children"):
                pids += [it for child in children.read_text().split() for it in cls.tree(int(child))]
        return pids

    @staticmethod
    def send(pids, number):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def survivors(self):
        """The processes that still work in this test's folder."""
        pids = []
        for link in Path("/proc").glob("[0-9]*/cwd"):
            try:
                pids += [int(link.parent.name)] if link.readlink() == self.folder else []
            except OSError:
                continue
        return pids

    def stop(self):
        for process in self._started:
            if process.poll() is None:
                self.send(self.tree(process.pid), signal.SIGKILL)
                process.wait()


@pytest.fixture
def harness(tmp_path):
    folder = tmp_path / "my jöb's <folder>"
    folder.mkdir()
    harness = Harness(folder)
    yield harness
    harness.stop()
