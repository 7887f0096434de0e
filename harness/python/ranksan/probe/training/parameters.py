"""Finds the parameters that train and that no wrapper compares, and the ranks on which each may have a copy."""

import dataclasses
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch.distributed.distributed_c10d import _resolve_process_group

from .. import native
from ..identity_map import IdentityMap
from . import forwards, meshes, models, wrappers
from .models import BY_START, BY_TRAINING, Peers
from .tensors import address

# A bare tensor is first known to train when a backward reaches it, and a step may have a backward for each of its
# losses.
_BACKWARDS_SURVEYED = 8
# A job may build an optimizer for every step.
_MOST_SURVEYS = 256

_Getter = Callable[[], torch.Tensor | None]


@dataclass
class _Parameter:
    name: str
    get: _Getter
    site: int


_optimizers: IdentityMap[int] = IdentityMap()  # With their sites.
_owners: IdentityMap[None] = IdentityMap()  # Modules with parameters of their own.
_found: list[_Getter] = []
_surveys_due = 1
_surveys = 0


def note_optimizer(optimizer: torch.optim.Optimizer) -> None:
    global _surveys_due
    if not _optimizers.has(optimizer):
        _optimizers.put(optimizer, native.current_site())
    _surveys_due = _BACKWARDS_SURVEYED


def note_owner(module: torch.nn.Module) -> None:
    if not _owners.has(module):
        _owners.put(module, None)


def _in_optimizer(optimizer: torch.optim.Optimizer, group: int, index: int) -> _Getter:
    reference, identity = weakref.ref(optimizer), id(optimizer.param_groups[group]["params"][index])

    def get() -> torch.Tensor | None:
        try:
            found: torch.Tensor = reference().param_groups[group]["params"][index]  # type: ignore[union-attr]
        except (AttributeError, IndexError):
            return None
        return found if id(found) == identity else None

    return get


def _in_module(module: torch.nn.Module, name: str) -> _Getter:
    reference = weakref.ref(module)
    return lambda: getattr(reference(), "_parameters", {}).get(name)


def _candidates() -> Iterator[tuple[torch.Tensor, _Getter, int]]:
    optimizers = _optimizers.items()
    for optimizer, site in optimizers:
        for group, settings in enumerate(optimizer.param_groups):
            for index, tensor in enumerate(settings["params"]):
                yield tensor, _in_optimizer(optimizer, group, index), site
    # Without an optimizer, the job updates its modules by hand.
    for module, _ in () if optimizers else _owners.items():
        for name, tensor in module._parameters.items():
            if tensor is not None:
                yield tensor, _in_module(module, name), 0


def _names() -> dict[int, str]:
    names: dict[int, str] = {}
    for module, _ in _owners.items():
        names |= {id(it): f"{type(module).__name__}.{name}" for name, it in module._parameters.items()}
    for root, _ in forwards.roots.items():
        names |= {id(it): name for name, it in torch.nn.Module.named_parameters(root) if "." in name}
    for wrapper, wrapped in wrappers.known.items():
        names |= {id(it): name for name, it in wrapped.adapter.parameters(wrapper)}
    return names


def _name_of(tensor: torch.Tensor, names: dict[int, str]) -> str:
    return names.get(id(tensor)) or f"a parameter of shape {list(tensor.shape)}"


def all_named() -> list[tuple[str, torch.Tensor]]:
    """Also those of wrappers, or the copies and shards of them that an optimizer holds."""
    names = _names()
    return [(_name_of(it, names), it) for it, _, _ in _candidates() if it.requires_grad]


def _may_be_input(tensor: torch.Tensor) -> bool:
    """An adversarial perturbation or a latent code trains too, and begins with zeros on every rank."""
    return not isinstance(tensor, torch.nn.Parameter) and tensor.dim() > 1


def _sharings(tensor: torch.Tensor, splits: set[meshes.Ranks], activations: meshes.Ranks) -> Iterator[Peers]:
    own: set[int] = set()
    if meshes.is_distributed(tensor):
        own = set(meshes.all_ranks(tensor.device_mesh))
        if ranks := meshes.replicas(tensor):
            yield Peers(ranks, data_parallel=False)
    if not own or not forwards.peers.ranks:
        yield dataclasses.replace(forwards.peers, inferred=BY_TRAINING if _may_be_input(tensor) else BY_START)
    # Tensor parallelism takes what is not on its mesh to be replicated there.
    for ranks in sorted(splits):
        if len(own & set(ranks)) <= 1:
            yield Peers(ranks, data_parallel=False, inferred=BY_START)
    if activations and not splits and len(set(activations) & set(forwards.peers.ranks)) <= 1:
        yield Peers(activations, data_parallel=False, inferred=BY_TRAINING)


def _reader(parameters: list[_Parameter]) -> models.Reader:
    def read() -> list[torch.Tensor] | None:
        tensors = [tensor for parameter in parameters if (tensor := parameter.get()) is not None]
        return tensors if len(tensors) == len(parameters) else None

    return read


def _find_new() -> tuple[list[tuple[torch.Tensor, _Parameter]], bool]:
    """Also tells whether a later backward may reach more."""
    names, new, undecided = _names(), [], False
    wrapped = [it for wrapper, known in wrappers.known.items() for _, it in known.adapter.parameters(wrapper)]
    taken = {id(it) for it in wrapped if not meshes.is_distributed(it)} | {id(get()) for get in _found}
    counts: defaultdict[str, int] = defaultdict(int)
    for tensor, get, site in _candidates():
        if id(tensor) in taken or not tensor.requires_grad:
            continue
        # An optimizer may hold copies or shards of the parameters, which no backward reaches.
        if id(tensor) not in names and not meshes.is_distributed(tensor) and not native.is_in_graph(address(tensor)):
            undecided = True
            continue
        taken.add(id(tensor))
        name = _name_of(tensor, names)
        counts[name] += 1
        new.append((tensor, _Parameter(name if counts[name] == 1 else f"{name} ({counts[name]})", get, site)))
    return new, undecided


def _survey() -> bool:
    new, undecided = _find_new()
    _found[:] = [get for get in _found if get() is not None] + [parameter.get for _, parameter in new]
    if not new:
        return undecided
    trained = [tensor for get in _found if (tensor := get()) is not None]
    sizes = [it.numel() for it in trained]
    matrices = [it.numel() for it in trained if it.dim() > 1]
    native.expect_gradients(sum(sizes), max(min(matrices, default=max(sizes)), 2))

    splits = meshes.splits([it for it in trained if meshes.is_distributed(it)], forwards.peers.ranks)
    group = native.activation_group()
    activations = models.ranks_of(_resolve_process_group(group.decode())) if group else ()
    shared = defaultdict(list)
    for tensor, parameter in new:
        for peers in _sharings(tensor, splits, activations):
            shared[peers].append(parameter)
    for peers, parameters in shared.items():
        models.compare(peers, [it.name for it in parameters], _reader(parameters), site=parameters[0].site)
    return undecided


def survey() -> None:
    """Call as a backward begins. It does nothing unless there may be new parameters."""
    global _surveys_due, _surveys
    if _surveys_due and _surveys < _MOST_SURVEYS:
        _surveys += 1
        _surveys_due, due = 0, _surveys_due
        _surveys_due = due - 1 if _survey() else 0


def forget() -> None:
    global _surveys_due
    _found.clear()
    _surveys_due = _BACKWARDS_SURVEYED
