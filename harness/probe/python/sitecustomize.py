"""Attaches RankSan just after `import torch`. `ranksan run` puts this folder on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType

from ranksan_probe.imports import when_imported


def _attach(torch: ModuleType) -> None:
    if os.environ.get("RANKSAN_TRACE"):
        from ranksan_probe.attach import attach

        attach()
    if os.environ.get("RANKSAN_VIRTUAL_GPUS"):
        import ranksan_vgpu

        ranksan_vgpu.attach()


def _run_hidden_sitecustomize() -> None:
    """Python imports only the first module of this name, and the user's own must still run."""
    here = os.path.dirname(os.path.abspath(__file__))
    others = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


when_imported("torch", _attach)
_run_hidden_sitecustomize()
