"""One rank of Python's side of the parity test. parity.cpp does the same with core."""

import itertools
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Network(nn.Module):
    """Has buffers, a frozen and a shared parameter, and optionally a sparse one, a branch and an ignored output."""

    def __init__(self, sparse):
        super().__init__()
        self.table = nn.Embedding(10, 24, sparse=sparse)
        self.first = nn.Linear(8, 24)
        self.first.bias.requires_grad_(False)
        self.norm = nn.BatchNorm1d(24)
        self.middle = nn.Linear(24, 24)
        self.branch = nn.Linear(24, 24)
        self.head = nn.Linear(24, 1)
        self.extra = nn.Linear(24, 1)
        self.shared = self.middle

    def forward(self, inputs, words, takes_branch):
        hidden = self.norm(self.first(inputs) + self.table(words)).relu()
        hidden = self.shared(self.middle(hidden).tanh())
        if takes_branch:
            hidden = self.branch(hidden)
        return self.head(hidden), self.extra(hidden)


def batches(data, device):
    dataset = TensorDataset(*data)
    sampler = DistributedSampler(dataset, seed=7)
    for epoch in itertools.count():
        sampler.set_epoch(epoch)
        for batch in DataLoader(dataset, batch_size=8, sampler=sampler):
            yield [field.to(device) for field in batch]


def train(case, weights, data, device):
    rank = dist.get_rank()
    network = Network(case["sparse"])
    network.load_state_dict({name: value + rank for name, value in weights.items()})
    model = DistributedDataParallel(
        network.to(device),
        broadcast_buffers=case["broadcast_buffers"],
        bucket_cap_mb=case["bucket_cap_mb"],
        find_unused_parameters=case["unused"],
        gradient_as_bucket_view=case["bucket_view"],
    )
    if case["compression"]:
        model.register_comm_hook(None, getattr(default_hooks, case["compression"] + "_compress_hook"))
    parameters = list(network.parameters())
    parts = [parameters[:3], parameters[3:]] if case["two_optimizers"] else [parameters]
    optimizers = [torch.optim.SGD(part, lr=0.02, momentum=0 if case["sparse"] else 0.9) for part in parts]
    scaler = torch.amp.GradScaler(device.type, init_scale=1000.0, growth_interval=7, enabled=case["autocast"] == "fp16")
    dtype = torch.float16 if case["autocast"] == "fp16" else torch.bfloat16
    stream = batches(data, device)
    scales = []

    with model.join(case["divide_by_initial"], enable=case["join"]):
        for step in range(case["steps"][rank]):
            for part in range(case["accumulate"]):
                inputs, words, targets = next(stream)
                with model.no_sync() if part + 1 < case["accumulate"] else nullcontext():
                    with torch.autocast(device.type, dtype, enabled=bool(case["autocast"])):
                        output, extra = model(inputs, words, not case["unused"] or (step + rank) % 5 == 0)
                        loss = F.mse_loss(output if case["unused"] else output + extra, targets)
                    if rank == 1 and step in case["overflow_at"]:
                        loss = loss * 1e30
                    scaler.scale(loss).backward()
            for optimizer, part in zip(optimizers, parts, strict=True):
                if case["clip"]:
                    scaler.unscale_(optimizer)
                    nn.utils.clip_grad_value_(part, 0.05)
                scaler.step(optimizer)
                optimizer.zero_grad()
            scaler.update()
            scales.append(scaler.get_scale())
    state = {name: value.cpu() for name, value in network.state_dict().items()}
    return state | {"scales": torch.tensor(scales, dtype=torch.float64)}


def main():
    folder = Path(sys.argv[1])
    job = torch.load(folder / "job.pt")
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    results = {name: train(case, job["weights"], job["data"], device) for name, case in job["cases"].items()}
    torch.save({"device": str(device), "cases": results}, folder / f"python-{dist.get_rank()}.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
