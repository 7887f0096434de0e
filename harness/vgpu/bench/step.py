"""A training step with AdamW, on a virtual GPU and on the CPU. Several ranks use DDP, over NCCL and over Gloo."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from pairs import compare, join_groups
from torch import nn


def mlp(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10))


def convolutions() -> nn.Module:
    blocks = [nn.Sequential(nn.Conv2d(c, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()) for c in (3, 32, 32)]
    return nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1))


def transformer() -> nn.Module:
    return nn.Sequential(*(nn.TransformerEncoderLayer(128, 4, 512, 0.0, batch_first=True) for _ in range(2)))


WORKLOADS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "MLP, width 16": (lambda: mlp(16), (8, 16)),
    "MLP, width 512": (lambda: mlp(512), (64, 512)),
    "convolutions": (convolutions, (16, 3, 32, 32)),
    "transformer": (transformer, (8, 64, 128)),
}


def prepare(name: str, device: str, group: dist.ProcessGroup | None) -> Callable[[], None]:
    build, shape = WORKLOADS[name]
    torch.manual_seed(0)
    model, inputs = build().to(device), torch.randn(shape).to(device)
    with torch.no_grad():
        targets = torch.randn(model(inputs).shape).to(device)
    if dist.get_world_size() > 1:
        model = nn.parallel.DistributedDataParallel(model, process_group=group)
    # A rate this low keeps the model from fitting its batch, after which denormal gradients would set the pace.
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6)

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()

    return step


gloo = join_groups()
print(f"training step on {dist.get_world_size()} virtual GPU(s), as a multiple of the CPU's time")
for workload in WORKLOADS:
    compare(workload, prepare(workload, "cuda", None), prepare(workload, "cpu", gloo), gloo)
dist.destroy_process_group()
