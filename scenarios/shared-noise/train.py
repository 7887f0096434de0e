"""One seed is right for the weights. It stays in force afterwards, unless each rank seeds again."""

import torch
import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(toy.network())
if toy.is_fixed():
    torch.manual_seed(1 + dist.get_rank())
optimizer, loader = toy.sgd(model), toy.shard(toy.dataset())
for _ in range(toy.EPOCHS):
    noisy = ([inputs + torch.randn_like(inputs) / 10, targets] for inputs, targets in loader)
    toy.train_epoch(model, optimizer, noisy)
dist.destroy_process_group()
