"""The wrapper keeps the AccumulateGrad nodes that it makes, and they keep its stream."""

import os

import torch
import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
network = toy.network().cuda()
training = torch.cuda.current_stream()
building = training if toy.is_fixed() else torch.cuda.Stream()
building.wait_stream(training)
with torch.cuda.stream(building):
    model = DistributedDataParallel(network)
training.wait_stream(building)
toy.train(model)
dist.destroy_process_group()
