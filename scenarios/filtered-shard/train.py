"""A filter that runs after sharding leaves the ranks with different numbers of batches."""

import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Subset

dist.init_process_group("gloo")
fixed = toy.is_fixed()
data = toy.dataset()
damaged = range(1, 80, 2)
own_rows = [row for row in range(dist.get_rank(), len(data), dist.get_world_size()) if row not in damaged]
loader = DataLoader(Subset(data, own_rows), toy.BATCH_SIZE)
model = DistributedDataParallel(toy.network())
optimizer = toy.sgd(model)
for _ in range(toy.EPOCHS):
    with model.join(enable=fixed):
        toy.train_epoch(model, optimizer, loader)
    dist.barrier()
dist.destroy_process_group()
