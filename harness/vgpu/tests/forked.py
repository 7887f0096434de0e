"""Runs a test's body in fresh processes, without paying for another `import torch`."""

import functools
import os
import tempfile
import time
from pathlib import Path

import torch
import torch._dynamo  # The optimizers import it, in seconds.
import torch.distributed as dist
import torch.multiprocessing

DEADLINE_SECONDS = 240


def notes():
    path = Path(os.environ["RANKSAN_VGPU_NOTES"])
    return path.read_text().splitlines() if path.exists() else []


def join_group(backend="nccl", **options):
    store = dist.FileStore(os.environ["TEST_STORE"], int(os.environ["WORLD_SIZE"]))
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, **options)
    return store


def forked(ranks=1, gpus=2, **variables):
    """With several ranks, each starts on its own GPU."""

    def decorate(body):
        @functools.wraps(body)
        def test(**arguments):
            def start(rank, folder):
                os.environ.pop("CUDA_VISIBLE_DEVICES", None)
                os.environ.update(
                    RANKSAN_VIRTUAL_GPUS=str(max(gpus, ranks)),
                    RANKSAN_VGPU_NOTES=f"{folder}/notes",
                    TEST_STORE=f"{folder}/store",
                    GLOO_SOCKET_IFNAME="lo",
                    RANK=str(rank),
                    WORLD_SIZE=str(ranks),
                    **variables,
                )
                torch.set_num_threads(1)
                if ranks > 1:
                    torch.cuda.set_device(rank)
                try:
                    body(**arguments)
                except Exception:
                    raise
                except BaseException as outcome:  # pytest's own failures
                    raise AssertionError(str(outcome)) from outcome

            with tempfile.TemporaryDirectory() as folder:
                job = torch.multiprocessing.start_processes(start, (folder,), ranks, join=False, start_method="fork")
                deadline = time.monotonic() + DEADLINE_SECONDS
                try:
                    while not job.join(timeout=1, grace_period=0):
                        assert time.monotonic() < deadline, "the ranks hang"
                finally:
                    for process in job.processes:
                        process.kill()

        return test

    return decorate
