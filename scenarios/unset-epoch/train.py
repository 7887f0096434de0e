"""A distributed sampler shuffles by its seed and its epoch, and cannot count epochs by itself."""

import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler

dist.init_process_group("gloo")
model = DistributedDataParallel(toy.network())
optimizer, data = toy.sgd(model), toy.dataset()
for epoch in range(toy.EPOCHS):
    sampler = DistributedSampler(data)
    if toy.is_fixed():
        sampler.set_epoch(epoch)
    toy.train_epoch(model, optimizer, DataLoader(data, toy.BATCH_SIZE, sampler=sampler))
dist.destroy_process_group()
