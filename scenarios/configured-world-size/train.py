"""The ranks wait half an hour for others that nobody has started."""

import os

import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel

MACHINES, RANKS_ON_EACH = 2, 2

size = int(os.environ["WORLD_SIZE"]) if toy.is_fixed() else MACHINES * RANKS_ON_EACH
dist.init_process_group("gloo", rank=int(os.environ["RANK"]), world_size=size)
toy.train(DistributedDataParallel(toy.network()))
dist.destroy_process_group()
