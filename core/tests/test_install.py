"""A project outside the repository builds against the installed library and trains under torchrun."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CORE = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def example(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    subprocess.run(["cmake", "--install", build, "--component", "core", "--prefix", folder / "staged"], check=True)
    prefix = (folder / "staged").rename(folder / "moved")
    project = shutil.copytree(CORE / "example", folder / "project")
    subprocess.run(
        ["cmake", "-S", project, "-B", project / "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}"], check=True
    )
    subprocess.run(["cmake", "--build", project / "build"], check=True)
    assert str(prefix / "lib/libranksan_core.so") in subprocess.check_output(
        ["ldd", project / "build/train"], text=True
    )
    return project / "build/train"


@pytest.mark.parametrize("gpus", [0, 2], ids=["gloo", "virtual-gpus"])
def test_example_trains_under_torchrun_and_is_clean(watch, example, gpus):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    result, output = watch([*torchrun, "--nproc-per-node=2", "--no-python", example], gpus=gpus)
    assert result["verdict"] == "clean", output
    losses = [float(loss) for loss in re.findall(r"epoch \d loss (\S+)", output)]
    assert len(losses) == 3
    assert losses[2] < losses[0] / 10
