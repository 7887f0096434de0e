"""Whole processes, with the library really preloaded."""

import re
import subprocess
import sys
from pathlib import Path

import torch
from jobs import PRELOAD, environment, run_ranks

CONFORMANCE = Path(__file__).resolve().parents[1] / "conformance"


def run(*command, env=None):
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=800)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_other_programs_get_no_libtorch_and_no_noise():
    done = run("cat", "/proc/self/maps", env=environment(2))
    assert "libcuda.so.1" in done.stdout
    assert "libtorch" not in done.stdout
    assert done.stderr == ""


def test_a_rank_that_exits_with_work_queued_does_not_strand_the_other():
    program = """
import os, time, torch, torch.distributed as dist
rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl", device_id=rank)
values = torch.eye(64, device="cuda")
for _ in range(200):
    dist.all_reduce(values)
    values = values @ values / 4
    time.sleep(0.001 * (1 - rank))
if rank == 0:
    print("trace", values.trace().item())
"""
    output = run_ranks(["-c", program], 2, virtual=True)
    assert "trace 64.0" in output
    assert "Overriding" not in output


def test_a_sample_of_opinfo_agrees_with_the_cpu():
    done = run(sys.executable, CONFORMANCE / "opinfo.py", "--every", "2", "--samples", "2", env=environment(1))
    assert "operators agree" in done.stdout


def test_a_sample_of_real_programs_reaches_the_cpus_loss():
    assert run(sys.executable, CONFORMANCE / "real_programs.py", "train_fsdp2").stdout.count("agrees") == 1


def test_every_cuda_call_that_libtorch_imports_is_answered():
    def symbols(which, *libraries):
        listing = run("nm", "--dynamic", "--just-symbols", which, *libraries).stdout
        return {symbol.split("@")[0] for symbol in listing.split()}

    imported = symbols("--undefined-only", *(Path(torch.__file__).parent / "lib").glob("*.so"))
    wanted = {symbol for symbol in imported if re.match(r"_*cuda[A-Z]|cu(?!File)[A-Z]|cupti|nccl", symbol)}
    assert len(wanted) > 150
    assert wanted - symbols("--defined-only", PRELOAD) == set()
