"""Only rank 0 logs, so only rank 0 runs the code that averages the metric."""

import torch
import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel


def log_mean(loss: torch.Tensor) -> None:
    dist.all_reduce(loss)
    if dist.get_rank() == 0:
        print(f"mean over the ranks: {loss / dist.get_world_size():.4f}")


dist.init_process_group("gloo")
fixed = toy.is_fixed()
model = DistributedDataParallel(toy.network())
optimizer, loader = toy.sgd(model), toy.shard(toy.dataset())
for _ in range(toy.EPOCHS):
    epoch_loss = torch.tensor(toy.train_epoch(model, optimizer, loader))
    if fixed or dist.get_rank() == 0:
        log_mean(epoch_loss)
dist.destroy_process_group()
