"""The jobs that run.py times. Rank 0 prints the figure."""

import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def all_reduce_microseconds(depth: int = 20) -> float:
    """CPU time, from a stack as deep as a framework's."""
    if depth > 0:
        return all_reduce_microseconds(depth - 1)
    value, batches = torch.ones(1), []
    for _ in range(30):
        began = time.process_time()
        for _ in range(1000):
            dist.all_reduce(value)
        batches.append((time.process_time() - began) * 1000)
    return statistics.median(batches)


def step_milliseconds() -> float:
    """The mean over the first steps, in which the probe fingerprints the most."""
    torch.manual_seed(0)
    layers = [layer for _ in range(12) for layer in (nn.Linear(256, 256), nn.LayerNorm(256), nn.ReLU())]
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    data = TensorDataset(torch.randn(2 * 64 * 160, 4, 256))
    ends = []
    for (inputs,) in DataLoader(data, 64, sampler=DistributedSampler(data)):
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
        ends.append(time.perf_counter())
    return (ends[-1] - ends[9]) / (len(ends) - 10) * 1000


def hang() -> float:
    dist.barrier()
    if dist.get_rank() == 0:
        time.sleep(0.5)
        print(time.time(), flush=True)
        dist.all_reduce(torch.ones(1))
    dist.barrier()
    raise AssertionError("the job should have hung")


if __name__ == "__main__":
    dist.init_process_group("gloo")
    figure = {"all_reduce": all_reduce_microseconds, "step": step_milliseconds, "hang": hang}[sys.argv[1]]()
    if dist.get_rank() == 0:
        print(figure)
    dist.barrier()
    dist.destroy_process_group()
