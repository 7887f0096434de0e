"""Compiles one part from the installed sources, with the project's own CMake files."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from ..installation import SOURCE
from .prerequisites import clean_environment
from .pytorch import PyTorch, Unfit

GIB_PER_COMPILER = 2  # Room for g++ on a file that includes libtorch.
MOST_COMPILERS = 8  # A part has few slow files, and the machine may be a login node that others share.
LONGEST_ERROR = 300  # Characters: a few lines of a terminal. The log has the rest.
SECONDS_BETWEEN_NOTICES = 10


def _compilers_at_once() -> str:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 30
    most = max(1, min(len(os.sched_getaffinity(0)), memory // GIB_PER_COMPILER, MOST_COMPILERS))
    return os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or str(most)


def _succeeds(command: list[str | Path], log: IO[bytes], scratch: Path, on_wait: Callable[[], None]) -> bool:
    environment = clean_environment() | {"TMPDIR": str(scratch), "LC_ALL": "C", "NINJA_STATUS": "[%f/%t] "}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment) as process:
        try:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return process.wait(SECONDS_BETWEEN_NOTICES) == 0
                on_wait()
        finally:
            process.terminate()  # Asked in this way, Ninja ends its compilers.


def _first_error(log: Path) -> str:
    text = log.read_text(errors="replace")
    found = re.search(r"CMake Error.*\n((?:  .*\n)+)", text) or re.search(r"(.*(?:error:|undefined ref).*)", text)
    return " ".join(found[1].split())[:LONGEST_ERROR].rstrip(".") if found else "the build failed"


def build(pytorch: PyTorch, part: str, prefix: Path, log_path: Path, say: Callable[[str], None]) -> None:
    began = time.monotonic()

    def tell_progress() -> None:
        counts = re.findall(
            r"^\[(\d+)/([1-9]\d*)\] (?!Re-checking)", log_path.read_text(errors="replace"), re.MULTILINE
        )
        done = f"{counts[-1][0]} of {counts[-1][1]} steps done" if counts else "starting"
        say(f"  {done}, after {time.monotonic() - began:.0f} s")

    # Precompiled headers take a gigabyte, which belongs on a local disk. The sources are copied, so that
    # an upgrade of RankSan cannot change them halfway.
    with tempfile.TemporaryDirectory(prefix="ranksan-build-") as scratch, open(log_path, "wb") as log:
        source = shutil.copytree(SOURCE, Path(scratch, "source"), copy_function=shutil.copyfile)
        for folder, _, _ in os.walk(source):
            os.chmod(folder, 0o700)
        tree = source / "build"
        settings = [
            f"-DRANKSAN_PYTHON={sys.executable}",
            f"-DRANKSAN_TORCH_ROOT={pytorch.root}",
            f"-DRANKSAN_PARTS={part}",
        ]
        # The cache is this user's, so its parts may remember where their PyTorch was.
        settings += ["-DRANKSAN_PROGRAM=OFF", "-DRANKSAN_TESTS=OFF", "-DCMAKE_INSTALL_RPATH_USE_LINK_PATH=ON"]
        steps: list[list[str | Path]] = [
            ["cmake", "-S", source, "-B", tree, "-G", "Ninja", *settings],
            ["ninja", "-C", tree, "-j", _compilers_at_once()],
            ["cmake", "--install", tree, "--component", part, "--prefix", prefix],
        ]
        if not all(_succeeds(step, log, Path(scratch), tell_progress) for step in steps):
            raise Unfit(f"{_first_error(log_path)}. The whole log is {log_path}")
