"""A rank that fails alone blocks in its cleanup code, before Python has printed anything."""

import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel

WEIGHTS = {"web": 1.0, "books": 0.5}


def weight_of(source: str) -> float:
    return WEIGHTS.get(source, 1.0) if toy.is_fixed() else WEIGHTS[source]


dist.init_process_group("gloo")
model = DistributedDataParallel(toy.network())
optimizer, loader = toy.sgd(model), toy.shard(toy.dataset())
try:
    for source in ["web", "books", "web"] if dist.get_rank() == 0 else ["books", "forums", "web"]:
        print(f"{source} has weight {weight_of(source)}")
        toy.train_epoch(model, optimizer, loader)
finally:
    dist.barrier()
    dist.destroy_process_group()
