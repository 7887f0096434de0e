"""The forward of a job that has no wrapper: a module with parameters that no other such module calls.

This hook runs for every module, so it is in place only while a job of several ranks trains without a known wrapper.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any

import torch

from .. import native
from ..identity_map import IdentityMap
from ..wrapping import Call, wrap
from . import models
from .tensors import address, tensors_in


class _Thread(threading.local):
    inside = False


_thread = _Thread()
_has_parameters: IdentityMap[bool] = IdentityMap()
# What `Module.__call__` was, and is.
_calls: tuple[Callable[..., Any], Callable[..., Any]] | None = None
_model = 0
_leader = 0  # The identity of the module that began the step.

roots: IdentityMap[None] = IdentityMap()
peers = models.Peers()


def begin(model: int, inputs: Any, will_sync: bool = True) -> int:
    for tensor in tensors_in(inputs):
        native.add_input(address(tensor))
    return int(native.begin_forward(model, bool(will_sync)))


def model() -> int:
    """The one that stands for all that is called without a wrapper."""
    global _model
    _model = _model or models.add(peers, {})
    return _model


def _is_root(module: torch.nn.Module) -> bool:
    if _thread.inside:
        return False
    known = _has_parameters.get(module)
    if known is None:
        known = _has_parameters.put(module, any(it._parameters for it in torch.nn.Module.modules(module)))
    return known


def _before_call(call: Call) -> int:
    global _leader
    _thread.inside = True
    module, inputs = call.args[0], (call.args[1:], call.kwargs)
    if native.in_backward():
        return 0
    if not torch.is_grad_enabled():
        return begin(model(), ())
    if not roots.has(module):
        roots.put(module, None)
    # A step has one forward, though a rank may call more modules in it than another.
    if _leader in (0, id(module)):
        _leader = id(module)
        return begin(model(), inputs)
    if native.wants_samples() and (data := [it for it in tensors_in(inputs) if it.grad_fn is None]):
        for tensor in data:
            native.add_input(address(tensor))
        native.sample_forward(model())
    return 0


def _after_call(call: Call) -> None:
    _thread.inside = False
    native.end_span(call.token or 0)


def _tell_compiler(call: Callable[..., Any]) -> None:
    """It goes straight to a module's `forward` only if `__call__` is the function that it knows."""
    if (variables := sys.modules.get("torch._dynamo.variables.nn_module")) is not None:
        variables.unpatched_nn_module_call = call  # type: ignore[attr-defined]


def watch() -> None:
    global _calls
    if _calls is None and torch.distributed.is_initialized() and torch.distributed.get_world_size() > 1:
        original = torch.nn.Module.__call__
        wrap(torch.nn.Module, "__call__", _before_call, _after_call, when=_is_root)
        _calls = (original, torch.nn.Module.__call__)
        _tell_compiler(_calls[1])


def stop_watching() -> None:
    global _calls
    if _calls is not None and torch.nn.Module.__call__ is _calls[1]:
        torch.nn.Module.__call__ = _calls[0]
        _tell_compiler(_calls[0])
        _calls = None


def end_step() -> None:
    global _leader
    _leader = 0


def forget() -> None:
    global _model, peers
    stop_watching()
    if _model:
        native.remove_model(_model)
    _model, peers = 0, models.Peers()
