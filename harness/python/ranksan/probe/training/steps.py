"""Backwards, optimizers, and state that is loaded."""

import atexit
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist
from torch.compiler import is_dynamo_compiling
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from ...imports import when_imported
from .. import native
from ..wrapping import Call, end_span, keep_from_compiler, safely, wrap
from . import forwards, models, parameters, weights, wrappers
from .tensors import address

_open_steps: dict[int, int] = {}  # By their optimizer's identity.
_is_distributed = False
# torch.autograd.grad is no step, except in a job whose optimizer steps with nothing else having made gradients.
_has_backward = _has_grad = _steps_on_grad = False


def _begin_training() -> None:
    global _is_distributed
    _is_distributed = dist.is_initialized() and dist.get_world_size() > 1
    if _is_distributed and not wrappers.has_run:
        forwards.watch()
        forwards.model()


def begin_backward(loss: object) -> int:
    if not _is_distributed:
        _begin_training()
    span = int(native.begin_backward(address(loss)))
    if span:
        weights.offer(weights.BACKWARD_BEGAN)
    if span and _is_distributed:
        forwards.end_step()
        parameters.survey()
        if native.is_digest_due():
            models.take_digests()
    return span


def _before_backward(call: Call) -> int:
    global _has_backward, _has_grad, _steps_on_grad
    if call.kwargs.get("accumulate_grad"):
        _has_backward, _steps_on_grad = True, False
    elif not _steps_on_grad:
        _has_grad = True
        return 0
    return begin_backward(next(iter(call.args[0]), None))


def _after_optimizer_built(call: Call) -> None:
    if call.error is not None:
        return
    native.origin(b"optimizer")
    parameters.note_optimizer(call.args[0])
    if not wrappers.is_expected():
        forwards.watch()


def _open_step(optimizer: torch.optim.Optimizer) -> None:
    global _steps_on_grad
    _close_step(optimizer)
    _steps_on_grad = _has_grad and not _has_backward
    _open_steps[id(optimizer)] = native.begin_optimizer_step()
    models.take_gradient_digests(optimizer)


def _close_step(optimizer: object) -> None:
    if span := _open_steps.pop(id(optimizer), 0):
        native.end_span(span)
        weights.offer(weights.UPDATE_ENDED)


def _before_step(optimizer: object, args: Any, kwargs: Any) -> None:
    if not is_dynamo_compiling():
        safely(_open_step, optimizer)


def _after_step(optimizer: object, args: Any, kwargs: Any) -> None:
    if not is_dynamo_compiling():
        safely(_close_step, optimizer)


def _on_parameter(module: torch.nn.Module, name: str, parameter: object) -> None:
    if not is_dynamo_compiling():
        safely(parameters.note_owner, module)


def _on_load(call: Call) -> None:
    native.origin(b"state")


def _hook_checkpoints(module: ModuleType) -> None:
    wrap(module, "_load_state_dict", before=_on_load)


def _before_destruction(call: Call) -> None:
    if call.argument(0, "group") in (None, dist.group.WORLD):
        weights.offer(weights.END)


def _after_destruction(call: Call) -> None:
    """A world that follows has a trace of its own."""
    global _is_distributed
    if not dist.is_initialized():
        _is_distributed = False
        for part in (forwards, models, parameters, wrappers):
            part.forget()


def hook() -> None:
    wrap(torch.autograd, "_engine_run_backward", _before_backward, end_span)
    wrap(torch.optim.Optimizer, "__init__", after=_after_optimizer_built)
    wrap(torch.optim.Optimizer, "load_state_dict", before=_on_load)
    wrap(torch.nn.Module, "load_state_dict", before=_on_load)
    when_imported("torch.distributed.checkpoint.state_dict_loader", lambda module: safely(_hook_checkpoints, module))
    wrap(dist.distributed_c10d, "destroy_process_group", _before_destruction, _after_destruction, also_in=dist)
    atexit.register(safely, weights.offer, weights.END)
    for function in (_before_step, _after_step, _on_parameter):
        keep_from_compiler(function.__code__, with_callees=True)
    register_optimizer_step_pre_hook(_before_step)
    register_optimizer_step_post_hook(_after_step)
    register_module_parameter_registration_hook(_on_parameter)
