"""The host's reads of pinned memory that pass no operator."""

import weakref

import torch

from . import native
from .wrapping import Call, wrap


def _read(operation: bytes, call: Call) -> None:
    native.read_on_host(call.args[0]._cdata, operation)


def _view(call: Call) -> None:
    # To take the array proves nothing, since the job may read it after a wait. To drop it before any wait does.
    if call.error is None and (view := native.begin_host_view(call.args[0]._cdata)):
        weakref.finalize(call.result, native.end_host_view, view).atexit = False


def hook() -> None:
    wrap(torch.Tensor, "tolist", before=lambda call: _read(b"tolist", call))
    wrap(torch.Tensor, "__reduce_ex__", before=lambda call: _read(b"pickle", call))
    wrap(torch.Tensor, "numpy", after=_view)
