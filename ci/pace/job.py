"""job.py cpu|cuda SLOWER RUNS: runs of 100 DDP steps on two ranks. Rank 1's batches are larger by the share SLOWER."""

import os
import sys
import tempfile

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn

ROWS, WIDTH = 1000, 256


def train(rank: int, store: str) -> None:
    device = torch.device("cuda", rank) if sys.argv[1] == "cuda" else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(rank)
    layers = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(4))
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(100):
        batch = torch.randn(round(ROWS * (1 + rank * float(sys.argv[2]))), WIDTH)
        optimizer.zero_grad()
        model(batch.to(device)).square().mean().backward()
        optimizer.step()
    dist.barrier()
    os._exit(0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for run in range(int(sys.argv[3])):
            torch.multiprocessing.start_processes(train, (f"{folder}/{run}",), 2, start_method="fork")
