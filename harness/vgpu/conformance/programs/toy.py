"""What the programs share. They are ordinary PyTorch, and use GPUs if there are any."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import TensorDataset

RANK = int(os.environ["RANK"])
RANKS = int(os.environ["WORLD_SIZE"])
DEVICE_TYPE = "cuda" if torch.cuda.is_available() else "cpu"


def join_group() -> torch.device:
    if DEVICE_TYPE == "cpu":
        dist.init_process_group("gloo")
        return torch.device("cpu")
    device = torch.device("cuda", RANK)
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    return device


def network() -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 8))


def dataset() -> TensorDataset:
    inputs = torch.randn(512, 16, generator=torch.Generator().manual_seed(1))
    return TensorDataset(inputs, inputs[:, :8].tanh())


def report(loss: torch.Tensor) -> None:
    print(f"loss on {loss.device.type}: {loss.item()}", flush=True)
