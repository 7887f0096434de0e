"""The faulty jobs that ci/gpu watches. Each has two NCCL ranks and one bug, and stages.py says what must be found."""

import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from jobs import DEVICE, RANK, Training, connect


def short_epoch(training: Training) -> None:
    training.run(12 if RANK == 0 else 11)
    dist.barrier()


def full_queue(training: Training) -> None:
    """Rank 0 never asks for a result, so it sticks in a launch and not in a synchronization."""
    training.run(100_000 if RANK == 0 else 11)
    dist.barrier()


def other_shape(training: Training) -> None:
    training.run(3)
    dist.all_reduce(torch.ones(1024 << RANK, device=DEVICE))


def other_reduction(training: Training) -> None:
    training.run(3)
    dist.all_reduce(torch.ones(4, device=DEVICE), dist.ReduceOp.MAX if RANK else dist.ReduceOp.SUM)


def both_receive(training: Training) -> None:
    training.run(3)
    values = torch.ones(4, device=DEVICE)
    dist.recv(values, 1 - RANK)
    dist.send(values, 1 - RANK)


def exception(training: Training) -> None:
    training.run(3)
    if RANK == 1:
        raise OSError("a shard cannot be read")
    training.run(3)


def sleeper(training: Training) -> None:
    training.run(3)
    if RANK == 1:
        time.sleep(600)
    training.run(3)


def own_rate(training: Training) -> None:
    training.optimizer.param_groups[0]["lr"] *= RANK + 1
    training.run(12)


def one_seed(training: Training) -> None:
    torch.manual_seed(0)
    training.run(12)


def nan_input(training: Training) -> None:
    training.run(5)
    training.step(torch.randn(16, 64, device=DEVICE) * (float("nan") if RANK == 1 else 1))
    training.run(5)


def no_wait(training: Training) -> None:
    training.run(3)
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs = torch.randn(16, 64).pin_memory().to(DEVICE, non_blocking=True)
    training.step(inputs)


if __name__ == "__main__":
    fault: Callable[[Training], None] = globals()[sys.argv[1].replace("-", "_")]
    connect()
    fault(Training())
    torch.cuda.synchronize()
    dist.destroy_process_group()
