"""job.py cpu|cuda equal|work|time RUNS: runs of 100 DDP steps on two ranks, where rank 1 may have a fifth more.

With `time`, a step's work is padded to a fixed time, so the rank is a fifth slower whatever its core does meanwhile.
"""

import os
import sys
import tempfile
import time

import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn

ROWS, WIDTH = 1000, 256
PADDED_SECONDS = 0.03


def train(rank: int, store: str) -> None:
    device = torch.device("cuda", rank) if sys.argv[1] == "cuda" else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(rank)
    layers = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU()) for _ in range(4))
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    more = 1 + rank / 5
    rows, seconds = {"equal": (ROWS, 0), "work": (ROWS * more, 0), "time": (8, PADDED_SECONDS * more)}[sys.argv[2]]
    for _ in range(100):
        batch = torch.randn(round(rows), WIDTH).to(device)
        due = time.monotonic() + seconds
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        time.sleep(max(due - time.monotonic(), 0))
        loss.backward()
        optimizer.step()
    dist.barrier()
    os._exit(0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for run in range(int(sys.argv[3])):
            torch.multiprocessing.start_processes(train, (f"{folder}/{run}",), 2, start_method="fork")
