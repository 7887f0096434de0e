"""Where the job seeds its generators, and what its datasets draw from them."""

import functools
import mmap
import random
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from ...imports import when_imported
from .. import native
from ..wrapping import Call, safely, wrap

# As draws::Generator.
_CPU, _GPU, _PYTHON, _NUMPY = range(4)
_NAMES = {_CPU: b"PyTorch's generator", _PYTHON: b"Python's random module", _NUMPY: b"numpy.random"}
# As many as the steps that a finding needs.
_BATCHES = 3


class Log:
    """The generators' states after a pass's first batches. A forked worker writes it, and its rank reads it."""

    def __init__(self, in_worker: bool) -> None:
        self.in_worker = in_worker
        self._words = memoryview(mmap.mmap(-1, mmap.PAGESIZE)).cast("q")

    def is_full(self) -> bool:
        return self._words[0] >= _BATCHES

    def add(self, states: dict[int, int]) -> None:
        for generator, state in states.items():
            self._words[1 + generator * _BATCHES + self._words[0]] = state
        self._words[0] += 1

    def record(self, pass_id: int) -> None:
        for generator, name in _NAMES.items():
            states = tuple(self._words[1 + generator * _BATCHES :][:_BATCHES])
            if all(states) and len(set(states)) == _BATCHES:
                native.augmented(pass_id, generator, name, hash(states), self.in_worker)


# By the id of the dataset, which may be a plain list. The pass keeps both alive.
_logs: WeakValueDictionary[int, Log] = WeakValueDictionary()


def watch(dataset: object, in_worker: bool) -> Log:
    """Call before the pass's workers start."""
    log = _logs[id(dataset)] = Log(in_worker)
    return log


def _states() -> dict[int, int]:
    # The hash of integers is the same in every process, which that of bytes is not.
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        words = torch.default_generator.get_state()[:64].tolist()
    states = {_CPU: hash(tuple(words)), _PYTHON: hash(random.getstate()[1])}
    if (numpy := sys.modules.get("numpy.random")) is not None:
        state = numpy.get_state(legacy=False)["state"]
        if "pos" in state:
            states[_NUMPY] = hash((int(state["key"][0]), state["pos"]))
    return states


def _is_wanted(fetcher: Any) -> bool:
    log = _logs.get(id(fetcher.dataset))
    return log is not None and not log.is_full() and getattr(get_worker_info(), "id", 0) == 0


def _after_fetch(call: Call) -> None:
    if (log := _logs.get(id(call.args[0].dataset))) is not None and call.token and not log.is_full():
        log.add({generator: state for generator, state in _states().items() if state != call.token.get(generator)})


def _note_seeding(generator: int, restored: bool, call: Call) -> None:
    # Above this are `safely` and the wrapper. fork_rng puts back the state that it found.
    if sys._getframe(3).f_code.co_name != "fork_rng":
        native.note_seeding(generator, restored)


def _hook(module: ModuleType, name: str, generator: int, also_in: ModuleType | None = None) -> None:
    hook: Callable[[Call], None] = functools.partial(_note_seeding, generator, "seed" not in name)
    wrap(module, name, functools.update_wrapper(hook, _note_seeding), also_in=also_in)
    # Some are methods of a hidden generator. A job may pickle one, as its workers' worker_init_fn.
    wrapper = getattr(module, name)
    wrapper.__module__, wrapper.__qualname__ = module.__name__, name


def _hook_numpy(module: ModuleType) -> None:
    for name in ("seed", "set_state"):
        _hook(module, name, _NUMPY)


def hook() -> None:
    wrap(_MapDatasetFetcher, "fetch", lambda call: _states(), _after_fetch, when=_is_wanted)
    for name in ("manual_seed", "set_rng_state"):
        _hook(torch.random, name, _CPU, torch)
    for name in ("manual_seed", "manual_seed_all", "set_rng_state"):
        _hook(torch.cuda.random, name, _GPU, torch.cuda)
    for name in ("seed", "setstate"):
        _hook(random, name, _PYTHON)
    when_imported("numpy.random", lambda module: safely(_hook_numpy, module))
