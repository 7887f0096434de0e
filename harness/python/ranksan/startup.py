"""What each Python process of a job does as it starts. Most never import torch, so the rest is imported late."""

import os
import sys
from types import ModuleType

from .imports import when_imported

_probe_fits = False
_hosts_tests = False


def _fit_parts(torch: ModuleType) -> None:
    global _probe_fits
    from pathlib import Path

    from .install.job import fit_parts

    _probe_fits = fit_parts(Path(torch.__file__ or "torch").parent)


def _drop_unfit_virtual_gpus() -> None:
    if not os.environ.get("RANKSAN_VGPU_FOLDER"):
        return
    from importlib.util import find_spec

    spec = find_spec("torch")
    root = os.path.realpath(os.path.dirname(spec.origin)) if spec is not None and spec.origin else None
    # Nearly every process has the foreseen PyTorch or none.
    if root not in (None, os.environ.get("RANKSAN_TORCH_ROOT")):
        from pathlib import Path

        from .install.job import restart_without_unfit_virtual_gpus

        restart_without_unfit_virtual_gpus(Path(str(root)))


def _attach_probe() -> None:
    if _probe_fits and os.environ.get("RANKSAN_TRACE"):
        from .probe.attach import attach

        attach()
        if _hosts_tests:
            pause_unless_rank()


def host_tests() -> None:
    """For pytest, which learns where to record only after it has started."""
    global _hosts_tests
    _hosts_tests = True
    _attach_probe()


def pause_unless_rank() -> None:
    native = sys.modules.get(f"{__package__}.probe.native")
    if native is not None and not sys.modules["torch.distributed"].is_initialized():
        native.pause()


def _attach(torch: ModuleType) -> None:
    _attach_probe()
    if os.environ.get("RANKSAN_VIRTUAL_GPUS"):
        from . import vgpu

        vgpu.attach()
    if os.environ.get("RANKSAN_SHARED_GPU"):
        from . import sharing

        sharing.attach()


def start() -> None:
    # First, since it decides which torch is found.
    if "RANKSAN_REDIRECT" in os.environ:
        from .bisect import redirect

        redirect.start()
    # A bisection's --build has none of these.
    if any(map(os.environ.get, ("RANKSAN_TRACE", "RANKSAN_TESTS", "RANKSAN_VIRTUAL_GPUS", "RANKSAN_SHARED_GPU"))):
        _drop_unfit_virtual_gpus()
        when_imported("torch", _attach, _fit_parts)
