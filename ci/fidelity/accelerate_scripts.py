"""The multi-GPU scripts that ship inside Accelerate's wheel, each under its own launcher."""

import subprocess
import sys
from pathlib import Path

import accelerate
import pytest

SCRIPTS = sorted(Path(accelerate.__file__).with_name("test_utils").glob("scripts/test_*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda it: it.stem)
def test_script(script: Path, unused_port: int, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ACCELERATE_NUM_PROCESSES", "2")
    launch = [
        "-m",
        "accelerate.commands.launch",
        "--multi_gpu",
        "--num_processes=2",
        f"--main_process_port={unused_port}",
    ]
    # This one starts its ranks itself.
    subprocess.run([sys.executable, *([] if script.stem == "test_notebook" else launch), script], check=True)
