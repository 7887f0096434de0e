"""All ranks fail at one line. That is a failed job, and no rank's fault."""

import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel

SETTINGS = {"weight_decay": 1e-4}

dist.init_process_group("gloo")
model = DistributedDataParallel(toy.network())
optimizer, loader = toy.sgd(model), toy.shard(toy.dataset())
for _ in range(toy.EPOCHS):
    toy.train_epoch(model, optimizer, loader)
    key = "weight_decay" if toy.is_fixed() else "weight-decay"
    optimizer.param_groups[0]["weight_decay"] = SETTINGS[key]
dist.destroy_process_group()
