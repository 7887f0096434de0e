"""A mean over the labels that count divides by their number. One all-reduce then gives its NaN to every rank."""

import torch
import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import TensorDataset

dist.init_process_group("gloo")
model = DistributedDataParallel(toy.network())
optimizer, counts = toy.sgd(model), torch.ones(256, 1)
counts[129:161:2] = 0
loader = toy.shard(TensorDataset(*toy.dataset().tensors, counts))
for _ in range(toy.EPOCHS):
    for inputs, targets, mask in loader:
        labels = mask.sum().clamp(min=1) if toy.is_fixed() else mask.sum()
        loss = ((model(inputs) - targets).square() * mask).sum() / labels
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if dist.get_rank() == 0:
        print(f"loss {loss.item():.4f}")
dist.destroy_process_group()
