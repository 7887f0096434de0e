"""One rank of Python's side of the benchmark: peer.py MODEL STEPS. train.cpp is core's side."""

import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn


def main() -> None:
    name, steps = sys.argv[1], int(sys.argv[2])
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    if on_gpu:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if on_gpu else "gloo", device_id=device if on_gpu else None)
    if name == "mlp":
        module = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32))
        shape = [16, 32]
    else:
        module = nn.TransformerEncoderLayer(256, 4, dim_feedforward=1024, dropout=0)
        shape = [64, 8, 256]
    model = nn.parallel.DistributedDataParallel(module.to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs, targets = torch.randn(shape).to(device), torch.randn(shape).to(device)

    def train(count: int) -> None:
        for _ in range(count):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()
        dist.barrier()

    train(steps // 5)
    start, cpu_start = time.perf_counter(), time.process_time()
    train(steps)
    if dist.get_rank() == 0:
        print(time.perf_counter() - start, time.process_time() - cpu_start, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
