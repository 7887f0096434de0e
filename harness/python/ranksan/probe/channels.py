"""The ways besides collectives by which a rank may learn that another has finished with a file."""

from types import ModuleType

import torch.distributed as dist

from ..imports import when_imported
from . import native
from .wrapping import Call, safely, wrap


def _note_word(call: Call) -> None:
    native.note_word()


def _hook_locks(module: ModuleType) -> None:
    wrap(module.SemLock, "__enter__", after=_note_word)
    wrap(module.Condition, "wait", after=_note_word)


def _hook_pipes(module: ModuleType) -> None:
    wrap(module.Connection, "_recv_bytes", after=_note_word)


def hook() -> None:
    for name in ("add", "check", "compare_set", "get", "wait"):
        wrap(dist.Store, name, after=_note_word)
    when_imported("multiprocessing.synchronize", lambda module: safely(_hook_locks, module))
    when_imported("multiprocessing.connection", lambda module: safely(_hook_pipes, module))
    for name in ("mpi4py.MPI", "ray._raylet"):
        when_imported(name, lambda module: native.expect_word_always())
