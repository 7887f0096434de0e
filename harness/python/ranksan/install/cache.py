"""Where each part lies: in the installation if it was built for this PyTorch, or else in the user's cache."""

import contextlib
import os
from pathlib import Path

from ..installation import PREBUILT, PREFIX, SOURCE
from .pytorch import PyTorch

# Each part's folder under a prefix. The names are those of CMake's components.
FOLDERS = {"probe": "lib/ranksan", "vgpu": "lib/ranksan/vgpu", "scenarios": "share/ranksan/scenarios"}


def entry(pytorch: PyTorch) -> Path:
    """The cache's folder for this PyTorch, with a prefix in it for each part that has been built."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache = Path(os.environ.get("RANKSAN_CACHE") or Path(caches, "ranksan")).absolute()
    sources = (SOURCE / "digest").read_text()[:12]
    # Nodes that share a home folder need not share a system.
    system = (os.confstr("CS_GNU_LIBC_VERSION") or "").replace(" ", "")
    return cache / f"torch-{pytorch.version}-{pytorch.identity}-{system}-{sources}"


def _fits(folder: Path, pytorch: PyTorch) -> bool:
    with contextlib.suppress(OSError):
        return pytorch.identity in (folder / "fit").read_text().split()
    return False


def find(pytorch: PyTorch, part: str) -> Path | None:
    for prefix in (PREFIX, PREBUILT / pytorch.version):
        if _fits(installed := prefix / FOLDERS[part], pytorch):
            return installed
    with contextlib.suppress(OSError):
        if _fits(cached := entry(pytorch) / part / FOLDERS[part], pytorch):
            return cached
    return None
