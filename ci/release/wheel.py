"""Builds one manylinux wheel: the program, the libraries that it links, and the probe and the virtual GPUs for each
PyTorch release on PyPI that is named. It needs micromamba, which fetches each Python's headers.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PYTORCHES = ["2.10.0", "2.11.0", "2.12.0", "2.12.1", "2.13.0", "2.14.0", "2.14.1", "2.15.0", "2.16.0"]
PYTHONS = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]
# A release's wheels for all Pythons have the same headers and the same size of libtorch, so any one of them serves.
PYTHON_OF_DOWNLOADS = "3.12"
# What manylinux lets a wheel take from the system.
OF_THE_SYSTEM = re.compile(r"lib(c|m|dl|rt|pthread|z|stdc\+\+|gcc_s)\.so\..*")
# A part is loaded only into a process that has these already.
OF_THE_JOB = ["libtorch*", "libc10*", "libcudart.so.*", "libcupti.so.*", "libcuda.so.1"]


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}{done.stderr}ci/wheel: {command[0]} ended with status {done.returncode}")
    return done.stdout


def only(folder: Path, pattern: str) -> Path:
    (found,) = folder.glob(pattern)
    return found


def bundle_libraries(prefix: Path) -> None:
    """auditwheel would copy them too, but its paths to them hold only for files under site-packages."""
    program, folder = prefix / "bin/ranksan", prefix / "lib/ranksan/bundled"
    folder.mkdir()
    for name, path in re.findall(r"(\S+) => (\S+)", run("ldd", program)):
        if OF_THE_SYSTEM.fullmatch(name):
            continue
        run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", shutil.copyfile(path, folder / name))
        package = run("dpkg-query", "--search", f"*/{Path(path).resolve().name}").split(":")[0]
        shutil.copyfile(f"/usr/share/doc/{package}/copyright", prefix / "share/ranksan/licenses" / package)
    # Unlike a RUNPATH, it comes before a job's LD_LIBRARY_PATH.
    run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib/ranksan/bundled", program)


def fetch_python(version: str, work: Path) -> Path:
    prefix = work / f"python-{version}"
    run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", f"python={version}")
    return prefix / "bin/python"


class Parts:
    """Builds from the sources in the wheel, as a first use would."""

    def __init__(self, prefix: Path, pythons: list[Path], work: Path) -> None:
        self.prefix, self.pythons, self.work = prefix, pythons, work
        self.source = Path(shutil.copytree(prefix / "share/ranksan/source", work / "source"))
        self.tree = self.source / "build"
        self.frame_readers: list[Path] = []

    def build(self, python: Path, torch: Path, target: str) -> None:
        settings = [f"-DRANKSAN_PYTHON={python}", f"-DRANKSAN_TORCH_ROOT={torch}", "-DRANKSAN_PARTS=probe;vgpu"]
        settings += ["-DRANKSAN_PROGRAM=OFF", "-DRANKSAN_TESTS=OFF"]
        run("cmake", "-S", self.source, "-B", self.tree, "-G", "Ninja", *settings)
        run("ninja", "-C", self.tree, f"-j{len(os.sched_getaffinity(0))}", target)

    def describe(self, python: Path, torch: Path) -> dict[str, str]:
        return json.loads(run(python, self.source / "harness/python/ranksan/install/pytorch.py", torch))

    def add(self, release: str) -> None:
        packages = self.work / f"torch-{release}"
        download = ["--python", sys.executable, "--python-version", PYTHON_OF_DOWNLOADS, "--target", str(packages)]
        run("uv", "pip", "install", "--quiet", *download, f"torch=={release}")
        torch = packages / "torch"
        # These fit a Python and any PyTorch.
        if not self.frame_readers:
            for python in self.pythons:
                self.build(python, torch, "ranksan_python")
            readers = self.tree.glob("lib/ranksan/libranksan_python*")
            self.frame_readers = [Path(shutil.copy(it, self.work)) for it in readers]
        self.build(self.pythons[-1], torch, "all")
        described = [self.describe(python, torch) for python in self.pythons]
        target = self.prefix / "lib/ranksan/prebuilt" / described[0]["version"]
        for part in ("probe", "vgpu"):
            run("cmake", "--install", self.tree, "--component", part, "--prefix", target)
        for reader in self.frame_readers:
            shutil.copy(reader, target / "lib/ranksan")
        for fit in target.rglob("fit"):
            fit.write_text(" ".join([fit.read_text().split()[0], *(it["identity"] for it in described)]) + "\n")
        shutil.rmtree(self.tree)
        shutil.rmtree(packages)


def audited(tree: Path, work: Path) -> Path:
    """Packs the wheel, and gives it the oldest manylinux tag that it fits."""
    run("wheel", "pack", "--dest-dir", work, tree)
    excluded = [f"--exclude={name}" for name in OF_THE_JOB]
    run("auditwheel", "repair", *excluded, "--wheel-dir", work / "audited", only(work, "*.whl"))
    wheel = only(work / "audited", "*.whl")
    with zipfile.ZipFile(wheel) as archive:
        if copied := [name for name in archive.namelist() if re.match(r"ranksan\.libs/.", name)]:
            sys.exit(f"ci/wheel: auditwheel copied {copied[0]}, which the installed files would not find")
    return wheel


def main() -> None:
    parser = argparse.ArgumentParser("ci/wheel", description=__doc__)
    parser.add_argument("--torch", nargs="+", default=PYTORCHES, metavar="RELEASE", help="default: %(default)s")
    parser.add_argument("--python", nargs="+", default=PYTHONS, metavar="VERSION", help="default: %(default)s")
    parser.add_argument("--out", type=Path, default=ROOT / "dist", metavar="DIR", help="default: dist")
    options = parser.parse_args()
    if shutil.which("micromamba") is None:
        parser.error("micromamba is not on PATH: install it")
    with tempfile.TemporaryDirectory(prefix="ranksan-wheel-") as scratch:
        work = Path(scratch)
        pythons = [fetch_python(version, work) for version in options.python]
        print("the program", flush=True)
        run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", work / "plain", ROOT)
        run("wheel", "unpack", "--dest", work / "tree", only(work / "plain", "*.whl"))
        prefix = only(work / "tree", "*/*.data/data")
        bundle_libraries(prefix)
        parts = Parts(prefix, pythons, work)
        for release in options.torch:
            print(f"the parts for PyTorch {release}", flush=True)
            parts.add(release)
        options.out.mkdir(parents=True, exist_ok=True)
        print(shutil.copy(audited(only(work / "tree", "*"), work), options.out))


if __name__ == "__main__":
    main()
