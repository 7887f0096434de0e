"""Passes over a DataLoader: what their sampler was told, the order it gave, and when they ran out."""

import itertools
from dataclasses import dataclass, field
from typing import Any

import torch.distributed as dist
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from torch.utils.data.dataloader import _BaseDataLoaderIter

from . import native, records
from .identity_map import IdentityMap
from .training import draws
from .wrapping import Call, end_span, wrap

# Enough to tell two shuffles apart, and few enough to come from a pass's first batches.
_ORDER_LENGTH = 64
# Frameworks nest three or four samplers. The bound ends a chain that leads back to itself.
_MOST_SAMPLERS = 8
_RANDOM_SAMPLERS = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)
_PLAIN_ORDERS = {it.__iter__ for it in (BatchSampler, DistributedSampler, RandomSampler, SequentialSampler)}
# What samplers call the number of ranks.
_RANK_COUNTS = ("num_replicas", "num_processes", "world_size")


@dataclass
class _Pass:
    id: int
    fetches: int = 0
    indices: list[int] | None = field(default_factory=list)  # None once the order is recorded.
    draws_log: draws.Log | None = None


_sites: IdentityMap[int] = IdentityMap()
_sources: IdentityMap[int] = IdentityMap()
_passes: IdentityMap[_Pass] = IdentityMap()
_source_ids = itertools.count(1)
_pass_counts: IdentityMap[int] = IdentityMap()


def _remember_site(call: Call) -> None:
    _sites.put(call.args[0], native.current_site())


def _attribute(owner: object, name: str, kind: type) -> Any:
    """Reads the instance's own value, so that no property of the job's runs."""
    value = getattr(owner, "__dict__", {}).get(name)
    return value if isinstance(value, kind) else None


def _samplers(loader: DataLoader) -> list[object]:
    """Frameworks wrap samplers in samplers. Outermost first."""
    chain: list[object] = []
    sampler = loader.batch_sampler if loader.batch_sampler is not None else loader.sampler
    while sampler is not None and len(chain) < _MOST_SAMPLERS:
        chain.append(sampler)
        inner = (_attribute(sampler, name, object) for name in ("batch_sampler", "sampler"))
        sampler = next((candidate for candidate in inner if candidate is not None), None)
    return chain


def _means_to_shuffle(sampler: object) -> bool:
    if (declared := _attribute(sampler, "shuffle", bool)) is not None:
        return bool(declared)
    counts_epochs = hasattr(type(sampler), "set_epoch") and _attribute(sampler, "epoch", int) is not None
    return counts_epochs or isinstance(sampler, _RANDOM_SAMPLERS)


def _source(loader: DataLoader) -> int:
    """One id for a loader and for its dataset, since some jobs build a new loader for each epoch."""
    source = _sources.get(loader) or _sources.get(loader.dataset) or next(_source_ids)
    _sources.put(loader.dataset, source)
    return _sources.put(loader, source)


def _begin_pass(iterator: object, loader: DataLoader) -> None:
    samplers = _samplers(loader)
    shuffles = any(_means_to_shuffle(sampler) for sampler in samplers)
    innermost = samplers[-1] if samplers else None
    sharding = next((sampler for sampler in samplers if isinstance(sampler, DistributedSampler)), None)
    seed, epoch = (_attribute(sharding or innermost, name, int) or 0 for name in ("seed", "epoch"))
    shards, shard = (_attribute(sharding, name, int) or 0 for name in ("num_replicas", "rank"))
    sites = (_sites.get(loader) or 0, _sites.get(sharding) or 0)
    iterable = isinstance(loader.dataset, IterableDataset)
    length = 0 if iterable else records.length_of(loader.dataset)
    batch_size = next(filter(None, (_attribute(sampler, "batch_size", int) for sampler in samplers)), 0)
    custom = any(getattr(type(sampler), "__iter__", None) not in _PLAIN_ORDERS for sampler in samplers)
    dealt = any((_attribute(sampler, name, int) or 0) > 1 for sampler in samplers for name in _RANK_COUNTS)
    drawing = (length, batch_size, loader.num_workers if iterable else 0, custom, dealt)
    pass_id = native.begin_pass(_source(loader), shuffles, seed, epoch, shards, shard, *sites, *drawing)
    current = _passes.put(iterator, _Pass(pass_id))
    # A dataset may reorder itself for each epoch, so it is read again whenever the count of its passes doubles.
    count = (_pass_counts.get(loader.dataset) or _pass_counts.get(loader) or 0) + 1
    _pass_counts.put(loader.dataset, _pass_counts.put(loader, count))
    if count & (count - 1) == 0 and dist.is_initialized() and dist.get_world_size() > 1:
        records.record(pass_id, loader.dataset, length)
        if not iterable:
            current.draws_log = draws.watch(loader.dataset, loader.num_workers > 0)


def _before_reset(call: Call) -> None:
    """Persistent workers begin their later passes here."""
    if not call.argument(2, "first_iter"):
        _begin_pass(call.args[0], call.argument(1, "loader"))


def _after_next_index(call: Call) -> None:
    current = _passes.get(call.args[0])
    if current is None or current.indices is None:
        return
    batch = call.result if isinstance(call.result, list) else [call.result]
    current.indices += [index for index in batch[:_ORDER_LENGTH] if isinstance(index, int)]
    if call.error is not None or len(current.indices) >= _ORDER_LENGTH:
        order = native.integers(current.indices[:_ORDER_LENGTH])
        native.pass_order(current.id, order, len(order))
        current.indices = None


def _before_fetch(call: Call) -> int:
    current = _passes.get(call.args[0])
    if current is None:
        return 0
    current.fetches += 1
    return int(native.begin_fetch(current.id, current.fetches))


def _after_fetch(call: Call) -> None:
    end_span(call)
    if (current := _passes.get(call.args[0])) is None:
        return
    if current.draws_log is not None and current.draws_log.is_full():
        current.draws_log.record(current.id)
        current.draws_log = None
    if isinstance(call.error, StopIteration):
        native.pass_exhausted(current.id, current.fetches - 1)


def hook() -> None:
    wrap(DataLoader, "__init__", after=_remember_site)
    wrap(DistributedSampler, "__init__", after=_remember_site)
    wrap(_BaseDataLoaderIter, "__init__", before=lambda call: _begin_pass(call.args[0], call.argument(1, "loader")))
    wrap(_BaseDataLoaderIter, "_reset", before=_before_reset)
    wrap(_BaseDataLoaderIter, "_next_index", after=_after_next_index)
    wrap(_BaseDataLoaderIter, "__next__", _before_fetch, _after_fetch)
