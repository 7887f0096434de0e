"""Dropout wants a seed for each rank. The sampler wants one for all of them."""

import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("gloo")
data = toy.dataset()
sampler = DistributedSampler(data, seed=7 if toy.is_fixed() else 7 + dist.get_rank())
model = DistributedDataParallel(toy.network())
optimizer, loader = toy.sgd(model), DataLoader(data, toy.BATCH_SIZE, sampler=sampler)
for epoch in range(toy.EPOCHS):
    sampler.set_epoch(epoch)
    toy.train_epoch(model, optimizer, loader)
dist.destroy_process_group()
