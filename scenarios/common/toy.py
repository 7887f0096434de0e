"""The small regression problem that the Python scenarios train on. Each scenario's folder links to this file."""

import sys
from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler, TensorDataset

EPOCHS = 3
BATCH_SIZE = 16
FEATURES = 8


def is_fixed() -> bool:
    if sys.argv[1:] not in (["bug"], ["fixed"]):
        sys.exit(f"usage: {sys.argv[0]} bug|fixed")
    return sys.argv[1] == "fixed"


def dataset(rows: int = 256) -> TensorDataset:
    """Distinct rows, the same on every rank."""
    generator = torch.Generator().manual_seed(1)
    inputs = torch.randn(rows, FEATURES, generator=generator)
    return TensorDataset(inputs, inputs @ torch.randn(FEATURES, 1, generator=generator) / 2)


def shard(data: Dataset) -> DataLoader:
    return DataLoader(data, BATCH_SIZE, sampler=DistributedSampler(data, shuffle=False))


def network() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(FEATURES, 16), nn.ReLU(), nn.Linear(16, 1))


def sgd(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.05)


def train_epoch(model: nn.Module, optimizer: torch.optim.Optimizer, batches: Iterable[list[torch.Tensor]]) -> float:
    device = next(model.parameters()).device
    losses = []
    for inputs, targets in batches:
        loss = nn.functional.mse_loss(model(inputs.to(device)), targets.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    mean = float(torch.stack(losses).mean())
    if dist.get_rank() == 0:
        print(f"loss {mean:.4f}")
    return mean


def train(model: nn.Module) -> None:
    optimizer, loader = sgd(model), shard(dataset())
    for _ in range(EPOCHS):
        train_epoch(model, optimizer, loader)
