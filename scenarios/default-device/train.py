"""A process that selects no device is on GPU 0."""

import os

import torch
import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel

if toy.is_fixed():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
model = DistributedDataParallel(toy.network().cuda())
toy.train(model)
dist.destroy_process_group()
