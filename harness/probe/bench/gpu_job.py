"""A rank of the jobs that gpu_cost.py times. It runs as many steps as it is told to, and answers with the time."""

import os
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn


def transformer(device: torch.device, tiny: bool) -> tuple[nn.Module, torch.Tensor]:
    # Four ranks must fit on the GPU at once.
    fitting = max(1, torch.cuda.get_device_properties(device).total_memory // (2560 << 20))
    width, depth, batch, length = (32, 1, 2, 8) if tiny else (768, 6, fitting, 1024)
    layer = nn.TransformerEncoderLayer(width, width // 32 if tiny else 12, 4 * width, 0.0, "gelu", batch_first=True)
    model = nn.TransformerEncoder(layer, depth, enable_nested_tensor=False)
    return model, torch.randn(batch, length, width, device=device)


def small(device: torch.device, tiny: bool) -> tuple[nn.Module, torch.Tensor]:
    layers = [layer for _ in range(12) for layer in (nn.Linear(64, 64), nn.LayerNorm(64), nn.ReLU())]
    return nn.Sequential(*layers), torch.randn(32, 64, device=device)


def make_step(name: str, device: torch.device, tiny: bool) -> Callable[[], None]:
    torch.manual_seed(dist.get_rank())
    module, inputs = {"transformer": transformer, "small": small}[name](device, tiny)
    model = nn.parallel.DistributedDataParallel(module.to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        # Each step's rows are new, as a loader's are.
        with torch.autocast("cuda", torch.bfloat16, enabled=name == "transformer"):
            loss = model(inputs.add_(0.001)).square().mean()
        loss.backward()
        optimizer.step()

    return step


def main(address: str, size: str) -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    steps: dict[str, Callable[[], None]] = {}
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        connection.sendall(f"{'libranksan_probe' in Path('/proc/self/maps').read_text():d}\n".encode())
        for line in connection.makefile():
            name, count = line.split()
            if name not in steps:
                steps[name] = make_step(name, device, size == "tiny")
            began = time.perf_counter()
            for _ in range(int(count)):
                steps[name]()
            torch.cuda.synchronize()
            connection.sendall(f"{time.perf_counter() - began}\n".encode())
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
