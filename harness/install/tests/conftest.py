"""A pretend PyTorch and pretend build tools, so that these tests compile nothing. ci/matrix builds real parts."""

import os
import sys
import venv

import pytest

# It counts its builds, waits while the file `hold` exists, and fails while the file `broken` does.
NINJA = """#!/bin/sh
echo "$$" >>"$TOOLS/builds"
echo "[2/7] Building CXX object tap.cpp.o"
while [ -e "$TOOLS/hold" ]; do sleep 0.05; done
if [ -e "$TOOLS/broken" ]; then echo "tap.cpp:1:2: error: no such member"; exit 1; fi
"""
CMAKE = """#!/bin/sh
[ "$1" = --install ] || exit 0
mkdir -p "$6/lib/ranksan"
echo "0 $(echo "$6" | sed -E 's/.*torch-[^-]*-([^-]*)-.*/\\1/')" >"$6/lib/ranksan/fit"
"""


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


class Pretend:
    program = staticmethod(write_program)

    def __init__(self, harness, folder):
        self.harness = harness
        self.tools = folder / "tools"
        self.cache = folder / "cache"
        self.prefix = folder / "environment"
        self.python = self.prefix / "bin/python"
        self.torch = self.prefix / f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages/torch"
        venv.create(self.prefix, symlinks=True)
        for name in ("__init__.py", "lib/libtorch_cpu.so", "include/torch/library.h"):
            write_program(self.torch / name, "")
        self.set_version("2.99.0")
        write_program(self.tools / "ninja", NINJA)
        write_program(self.tools / "cmake", CMAKE)
        harness.environment.pop("RANKSAN_PYTHON", None)
        harness.environment |= {
            "TOOLS": str(self.tools),
            "RANKSAN_CACHE": str(self.cache),
            "TMPDIR": str(self.tools),
            "PATH": f"{self.tools}:{os.defpath}",
        }

    def set_version(self, version, more=""):
        (self.torch / "version.py").write_text(f"__version__ = {version!r}\ncuda: Optional[str] = None\n{more}")

    @property
    def builds(self):
        """The process id of each build so far."""
        path = self.tools / "builds"
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []

    def start(self, out):
        job = [self.python, "-c", "import os; print(os.environ['RANKSAN_PROBE_FOLDER'])"]
        return self.harness.start("run", "--out", out, "--", *job)


@pytest.fixture
def pretend(harness, tmp_path):
    made = Pretend(harness, tmp_path)
    yield made
    (made.tools / "hold").unlink(missing_ok=True)
