"""The creation and destruction of groups, which do not pass through the dispatcher."""

import os
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import torch.distributed
from torch.distributed import distributed_c10d as c10d

from . import native, rendezvous
from .wrapping import Call, end_span, safely, wrap

_default_announced = False


def _begin(name: str, ranks: Iterable[int], backend: Any, device: Any, timeout: Any) -> int:
    index = device if isinstance(device, int) else getattr(device, "index", None)
    listed = native.integers(ranks)
    device_index = -1 if index is None else index
    limit = (timeout if isinstance(timeout, timedelta) else c10d.default_pg_timeout) // timedelta(milliseconds=1)
    kind = native.text(backend or "")
    return int(native.begin_group(native.text(name), listed, len(listed), kind, device_index, limit))


def _given_or_from_environment(value: Any, variable: str) -> int:
    if isinstance(value, int) and value >= 0:
        return value
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else -1


def _before_init(call: Call) -> int:
    """The ranks wait for each other in the rendezvous already, before the group is built."""
    global _default_announced
    world_size = _given_or_from_environment(call.argument(3, "world_size"), "WORLD_SIZE")
    rank = _given_or_from_environment(call.argument(4, "rank"), "RANK")
    if c10d.is_initialized() or min(rank, world_size) < 0 or call.kwargs.get("_ranks"):
        return 0
    method = call.argument(1, "init_method") or ""
    if rank < world_size:
        native.join(rank, world_size, native.text(method))
    safely(rendezvous.begin, rank, world_size, method, call.argument(5, "store"))
    if rank >= world_size:
        return 0
    _default_announced = True
    name = str(c10d._world.group_count)
    device, timeout = call.argument(8, "device_id"), call.argument(2, "timeout")
    return _begin(name, range(world_size), call.argument(0, "backend"), device, timeout)


def _after_init(call: Call) -> None:
    global _default_announced
    _default_announced = False
    _after_creation(call)


def _before_creation(call: Call) -> int:
    size, rank, ranks, backend = call.args[:4]
    if not ranks:
        if _default_announced or not 0 <= rank < size:
            return 0
        native.join(rank, size, b"")
    device, timeout = call.kwargs.get("device_id"), call.kwargs.get("timeout")
    return _begin(call.argument(5, "group_name"), ranks or range(size), backend, device, timeout)


def _after_creation(call: Call) -> None:
    native.end_group(call.token or 0, call.error is not None)


def _before_destruction(call: Call) -> int:
    group = call.argument(0, "group") or c10d.GroupMember.WORLD
    if not isinstance(group, c10d.ProcessGroup) or group not in c10d._world.pg_names:
        return 0
    return int(native.destroy_group(native.text(c10d._world.pg_names[group]), group is c10d.GroupMember.WORLD))


def hook() -> None:
    wrap(c10d, "init_process_group", _before_init, _after_init, also_in=torch.distributed)
    wrap(c10d, "_new_process_group_helper", _before_creation, _after_creation)
    wrap(c10d, "destroy_process_group", _before_destruction, end_span, also_in=torch.distributed)
