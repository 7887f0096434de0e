"""The suites, and where each comes from."""

import importlib.metadata
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

# By the name of the installed package, whose version is the tag.
REPOSITORIES = {
    "torch": ("https://github.com/pytorch/pytorch", "v{}", "test/distributed"),
    "lightning": ("https://github.com/Lightning-AI/pytorch-lightning", "{}", "tests"),
}


@dataclass(frozen=True)
class Suite:
    project: str  # Empty if the tests come with the installed package.
    files: list[str]  # Patterns, in the project's checkout or else in this folder.
    gpus: int = 2
    environment: dict[str, str] = field(default_factory=dict)
    requirements: str = ""  # A list in ci/stacks/requirements.


SUITES = {
    "torch-wheel": Suite("", ["torch_wheel.py"], environment={"BACKEND": "nccl", "WORLD_SIZE": "2"}),
    "c10d-nccl": Suite("torch", ["test/distributed/test_c10d_nccl.py"]),
    "fsdp2": Suite("torch", ["test/distributed/_composable/fsdp/test_*.py"]),
    # With fewer GPUs, these would run on the CPU.
    "dtensor": Suite("torch", ["test/distributed/*tensor/test_*.py"], gpus=4),
    "pipelining": Suite("torch", ["test/distributed/pipelining/test_*.py"]),
    "accelerate": Suite("", ["accelerate_scripts.py"], requirements="accelerate-tests"),
    "lightning": Suite("lightning", ["tests/tests_fabric", "tests/tests_pytorch"], requirements="lightning-tests"),
}


def fetch(project: str, kept: Path) -> Path:
    """The tests of the release that is installed."""
    url, tag, folder = REPOSITORIES[project]
    tag = tag.format(importlib.metadata.version(project).split("+")[0])
    checkout = kept / f"{project}-{tag}"
    clone = ["git", "clone", "-q", "--depth=1", "--filter=blob:none", "--sparse", "-b", tag, url, str(checkout)]
    if not checkout.exists() and subprocess.run(clone).returncode != 0:
        sys.exit(f"ci/peers: cannot clone {tag} of {url}: name a checkout with --{project} DIR")
    subprocess.run(["git", "-C", checkout, "sparse-checkout", "set", folder], check=True)
    return checkout
