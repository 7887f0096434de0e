"""Attaches RankSan just after `import torch`. `ranksan run` puts this folder on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType

from ranksan_probe.imports import when_imported

_probe_fits = False


def _fit_parts(torch: ModuleType) -> None:
    global _probe_fits
    from pathlib import Path

    from ranksan_parts.job import fit_parts

    _probe_fits = fit_parts(Path(torch.__file__ or "torch").parent)


def _shed_unfit_virtual_gpus() -> None:
    spec = importlib.util.find_spec("torch") if os.environ.get("RANKSAN_VGPU_FOLDER") else None
    root = os.path.realpath(os.path.dirname(spec.origin)) if spec is not None and spec.origin else None
    # The rest takes a while to import, and nearly every process has the foreseen PyTorch or none.
    if root not in (None, os.environ.get("RANKSAN_TORCH_ROOT")):
        from pathlib import Path

        from ranksan_parts.job import shed_unfit_virtual_gpus

        shed_unfit_virtual_gpus(Path(str(root)))


def _attach(torch: ModuleType) -> None:
    if _probe_fits and os.environ.get("RANKSAN_TRACE"):
        from ranksan_probe.attach import attach

        attach()
    if os.environ.get("RANKSAN_VIRTUAL_GPUS"):
        import ranksan_vgpu

        ranksan_vgpu.attach()
    if os.environ.get("RANKSAN_SHARED_GPU"):
        import ranksan_sharing

        ranksan_sharing.attach()


def _run_hidden_sitecustomize() -> None:
    """Python imports only the first module of this name, and the user's own must still run."""
    here = os.path.dirname(os.path.abspath(__file__))
    others = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if sys.version_info >= (3, 10):  # noqa: UP036
    _shed_unfit_virtual_gpus()
    when_imported("torch", _attach, _fit_parts)
_run_hidden_sitecustomize()
