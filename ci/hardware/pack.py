"""The build's dependencies, packed where there is a network for a machine that has none."""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ARCHIVE = ROOT / "gpu-pack/dependencies.tar.gz"
MOST_BYTES = 50_000_000
LIBRARIES = "usr/lib/x86_64-linux-gnu"

# The other machine has its own compiler, C library and Python, and builds no tests.
NOT_PACKED = re.compile(r"libc6.*|libc-dev|libgcc.*|libstdc\+\+.*|python3.*|libg(test|mock)-dev|libbenchmark-dev")

PKG_CONFIG = f"""\
#!/bin/sh
prefix=$(cd "$(dirname "$0")/.." && pwd)
export LD_LIBRARY_PATH="$prefix/{LIBRARIES}" PKG_CONFIG_SYSROOT_DIR="$prefix"
export PKG_CONFIG_LIBDIR="$prefix/{LIBRARIES}/pkgconfig:$prefix/usr/share/pkgconfig"
exec "$prefix/usr/bin/pkgconf" "$@"
"""


def output_of(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(command, cwd=cwd, stdout=subprocess.PIPE, text=True, check=True).stdout


def packages() -> list[str]:
    """The libraries that ci/setup installs, and all that they depend on."""
    setup = (ROOT / "ci/setup").read_text() + (ROOT / "ci/packages.sh").read_text()
    wanted = {"pkgconf", *(name for name in re.findall(r"\S+-dev\b", setup) if not NOT_PACKED.fullmatch(name))}
    found: set[str] = set()
    while new := wanted - found:
        found |= new
        needs = re.findall(r"Depends: ([^<\s]+)", output_of("apt-cache", "depends", "--important", *sorted(new)))
        wanted |= {name for name in needs if not NOT_PACKED.fullmatch(name)}
    return sorted(found)


def pack() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prefix = folder / "prefix"
        (prefix / "usr/lib").mkdir(parents=True)
        (prefix / "lib").symlink_to("usr/lib")
        output_of("apt-get", "download", "-qq", *packages(), cwd=folder)
        for package in folder.glob("*.deb"):
            files = subprocess.run(["dpkg-deb", "--fsys-tarfile", package], stdout=subprocess.PIPE, check=True).stdout
            subprocess.run(["tar", "-x", "--keep-directory-symlink"], input=files, cwd=prefix, check=True)

        (py_spy,) = re.findall(r"(?m)^py-spy.*", (ROOT / "ci/requirements.txt").read_text())
        output_of(sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder / "wheel", py_spy)
        sources = ["--no-deps", "-r", f"{ROOT}/cmake/tree-sitter.txt", "-d", f"{prefix}/downloads"]
        output_of(sys.executable, "-m", "pip", "download", "--quiet", *sources)
        tools = prefix / "tools"
        tools.mkdir()
        (folder / "wheel/bin/py-spy").rename(tools / "py-spy")
        (tools / "pkg-config").write_text(PKG_CONFIG)
        (tools / "pkg-config").chmod(0o755)

        ARCHIVE.parent.mkdir(exist_ok=True)
        partial = ARCHIVE.with_suffix(".partial")
        output_of("tar", "--owner=0", "--group=0", "-czf", partial, "-C", prefix, ".")
    size = partial.stat().st_size
    if size > MOST_BYTES:
        raise ValueError(f"{partial} has {size / 1e6:.1f} MB, and may have {MOST_BYTES / 1e6:.0f}")
    partial.replace(ARCHIVE)
    print(f"{ARCHIVE} has {size / 1e6:.1f} MB. Take its folder to the GPU machine with the checkout.")


def unpack(prefix: Path) -> list[str]:
    """Returns the options that make CMake prefer it to what is installed."""
    prefix.mkdir(parents=True, exist_ok=True)
    output_of("tar", "-xzf", ARCHIVE, "-C", prefix)
    return [
        # Only Debian's compilers make CMake look in the second.
        f"-DCMAKE_PREFIX_PATH={prefix / 'usr'};{prefix / LIBRARIES / 'cmake'}",
        f"-DRANKSAN_DOWNLOADS={prefix / 'downloads'}",
        f"-DPKG_CONFIG_EXECUTABLE={prefix / 'tools/pkg-config'}",
        f"-DCMAKE_CXX_FLAGS=-isystem {shlex.quote(str(prefix / 'usr/include'))}",
        # An RPATH also finds the libraries' own libraries. LD_LIBRARY_PATH would put them into every job.
        f"-DCMAKE_EXE_LINKER_FLAGS=-Wl,--disable-new-dtags -Wl,-rpath-link,{shlex.quote(str(prefix / LIBRARIES))}",
    ]
