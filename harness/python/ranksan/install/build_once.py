"""Builds a part once, however many processes on however many nodes want it at the same moment.

A part appears in the cache by one rename, so nobody sees half of one. The lock only saves work: where the file
system has none, each process builds, and the first to finish wins.
"""

import contextlib
import ctypes
import fcntl
import os
import signal
import sys
import tempfile
import uuid
from pathlib import Path

from . import build, cache, prerequisites
from .pytorch import PyTorch, Unfit

NAMES = {"probe": "the probe", "vgpu": "the virtual GPUs", "scenarios": "the C++ scenarios"}
PR_SET_PDEATHSIG = 1
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _say(text: str) -> None:
    os.write(2, os.fsencode(f"ranksan: {text}\n"))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _build_unless_done(pytorch: PyTorch, part: str, entry: Path) -> None:
    what = f"{NAMES[part]} for PyTorch {pytorch.version}"
    failure = entry / f"{part}.failure"
    earlier_failure = _read(failure)
    with open(entry / f"{part}.lock", "a") as lock:
        # The kernel drops it if its holder dies.
        with contextlib.suppress(OSError):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                _say(f"waiting for another process to build {what}")
                fcntl.flock(lock, fcntl.LOCK_EX)
        os.listdir(entry)  # Makes an NFS client forget that the part was missing a moment ago.
        if cache.find(pytorch, part):
            return
        # Those who waited share the failure, and do not repeat it in turn. A later run tries again.
        if (latest := _read(failure)) not in ("", earlier_failure):
            raise Unfit(latest.partition("\n")[2])
        _say(f"building {what}, once, which can take minutes (log: {entry / part}.log)")
        with tempfile.TemporaryDirectory(prefix=f"{part}.unfinished-", dir=entry) as staging:
            try:
                build.build(pytorch, part, Path(staging, part), entry / f"{part}.log", _say)
            except Unfit as reason:
                failure.write_text(f"{uuid.uuid4()}\n{reason}")
                raise
            try:
                Path(staging, part).rename(entry / part)
            except OSError:
                if not cache.find(pytorch, part):
                    raise Unfit(f"{entry / part} is damaged: remove it") from None


def obtain(pytorch: PyTorch, part: str) -> Path:
    if folder := cache.find(pytorch, part):
        return folder
    prerequisites.check_possible(pytorch, part)
    entry = cache.entry(pytorch)
    try:
        entry.mkdir(parents=True, exist_ok=True)
        _build_unless_done(pytorch, part, entry)
    except OSError as error:
        raise Unfit(f"{error}: set RANKSAN_CACHE and TMPDIR to folders that you can write") from None
    return entry / part / cache.FOLDERS[part]


def _exit_once(caught: int, _frame: object) -> None:
    # Another would break off the clean-up, and the kernel sends one for each thread of a parent that dies.
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda *_: None)
    sys.exit(128 + caught)


def serve(part: str, root: str) -> dict[str, str]:
    """For a process of its own, which ends with its parent, and then leaves no compiler and no file behind."""
    for number in ENDING_SIGNALS:
        signal.signal(number, _exit_once)
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGTERM)
    subject = f"the PyTorch in {root}"
    try:
        pytorch = PyTorch(Path(root))
        subject = f"PyTorch {pytorch.version} in {root}"
        return {"folder": str(obtain(pytorch, part))}
    except Unfit as reason:
        return {"refusal": f"cannot build {NAMES[part]} for {subject}: {reason}"}
