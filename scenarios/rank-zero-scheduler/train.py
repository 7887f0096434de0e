"""Equal gradients keep replicas equal only while their learning rates are equal too."""

import torch
import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(toy.network())
optimizer, loader = toy.sgd(model), toy.shard(toy.dataset())
scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.8)
for _ in range(toy.EPOCHS):
    toy.train_epoch(model, optimizer, loader)
    if toy.is_fixed() or dist.get_rank() == 0:
        scheduler.step()
dist.destroy_process_group()
