"""Where a process looks for the other ranks, and what its launcher had in mind."""

import contextlib
import itertools
import os
import socket
import sys
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import torch.distributed as dist
import torch.multiprocessing

from . import native
from .wrapping import Call, wrap

_SPAWNED = "RANKSAN_SPAWNED"
_LISTENING = "0A"
_spawns = itertools.count()


@dataclass(frozen=True)
class _Attempt:
    """As trace::Rendezvous."""

    rank: int = -1
    world_size: int = 0
    host: str = ""
    port: int = 0
    launch: str = ""
    launched: int = 0
    launcher_port: int = 0
    unserved: bool = False
    holder: str = ""


_attempt = _Attempt()


def _record(attempt: _Attempt) -> None:
    global _attempt
    _attempt = attempt
    native.rendezvous(*(native.text(it) if isinstance(it, str) else it for it in astuple(attempt)))


def _number(text: str | None, otherwise: int = 0) -> int:
    return int(text) if text and text.isdecimal() and len(text) < 10 else otherwise


def _first_environment(process: int | str) -> dict[str, str]:
    """As it was started with. A job may change its variables before it imports anything."""
    entries = os.fsdecode(Path(f"/proc/{process}/environ").read_bytes()).split("\0")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def _launch() -> tuple[str, int, int]:
    """Its name, its number of processes and its port. A process that has children may have started further ranks."""
    with contextlib.suppress(OSError):
        if any(it.read_text() for it in Path("/proc/self/task").glob("*/children")):
            return "", 0, 0
        spawned = os.environ.get(_SPAWNED, "").split()
        if spawned[:1] == [str(os.getppid())]:
            return " ".join([socket.gethostname(), *spawned]), int(spawned[-1]), 0
        own, names = _first_environment("self"), ("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_PORT")
        parent = _first_environment(os.getppid())
        if names[0] in own and own[names[0]] != parent.get(names[0]):
            name = " ".join(own.get(it, "") for it in names)
            return name, _number(own.get("WORLD_SIZE")), _number(own.get("MASTER_PORT"))
    return "", 0, 0


def _listeners(port: int) -> set[str]:
    """As /proc names their sockets."""
    found = set()
    for table in Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[1].endswith(f":{port:04X}") and row[3] == _LISTENING:
                found.add(f"socket:[{row[9]}]")
    return found


def _holder(port: int) -> str:
    sockets = _listeners(port)
    for process in Path("/proc").glob("[0-9]*") if sockets else ():
        with contextlib.suppress(OSError):
            if any(os.path.basename(os.path.realpath(it)) in sockets for it in (process / "fd").iterdir()):
                if process.name == str(os.getpid()):
                    return "this same process"
                return f"{(process / 'comm').read_text().strip()} (pid {process.name})"
    return "another user's process" if sockets else ""


def _address(method: str, store: Any) -> tuple[str, int]:
    if store is not None:
        return (store.host, store.port) if type(store) is dist.TCPStore else ("", 0)
    # PyTorch refuses a wrong one itself.
    with contextlib.suppress(ValueError):
        url = urlparse(method or "env://")
        if url.scheme == "file":
            return os.path.abspath(url.path), 0
        if url.scheme == "tcp" and url.hostname and url.port:
            return url.hostname, url.port
        if url.scheme == "env" and (port := _number(os.environ.get("MASTER_PORT"))):
            return os.environ.get("MASTER_ADDR", ""), port
    return "", 0


def begin(rank: int, world_size: int, method: str, store: object) -> None:
    host, port = _address(method, store)
    launch, launched, launcher_port = _launch()
    unserved = (
        os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        and port not in (0, launcher_port)
        and host in ("localhost", "127.0.0.1", socket.gethostname())
        and not _listeners(port)
    )
    _record(_Attempt(rank, world_size, host, port, launch, launched, launcher_port, unserved))


def _after_store(call: Call) -> None:
    if call.error is None:
        if _attempt.holder:
            _record(replace(_attempt, holder=""))
        return
    port = call.argument(2, "port")
    if isinstance(call.error, dist.DistNetworkError) and call.argument(4, "is_master") and (holder := _holder(port)):
        rank = _attempt.rank if _attempt.rank >= 0 else _number(os.environ.get("RANK"), -1)
        _record(replace(_attempt, rank=rank, host=call.argument(1, "host_name"), port=port, holder=holder))


def _before_spawn(call: Call) -> None:
    os.environ[_SPAWNED] = f"{os.getpid()} {next(_spawns)} {int(call.argument(2, 'nprocs', 1))}"


def hook() -> None:
    wrap(dist.TCPStore, "__init__", after=_after_store)
    # The package's `spawn` is the function of that name.
    module = sys.modules["torch.multiprocessing.spawn"]
    wrap(module, "start_processes", _before_spawn, lambda call: os.environ.pop(_SPAWNED, None), torch.multiprocessing)
