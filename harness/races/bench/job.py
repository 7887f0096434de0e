"""job.py WIDTH STEPS: a transformer's DDP step on two GPUs. Rank 0 prints its median seconds, and its peak bytes after
a tenth of the steps and after all."""

import os
import resource
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

width, steps = map(int, sys.argv[1:])
torch.cuda.set_device(int(os.environ["RANK"]))
dist.init_process_group("nccl")
layers = (nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True) for _ in range(2))
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers).cuda())
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
times, peaks = [], []
for _ in range(steps):
    began = time.perf_counter()
    optimizer.zero_grad()
    model(torch.randn(8, 32, width).cuda()).square().mean().backward()
    optimizer.step()
    times.append(time.perf_counter() - began)
    peaks.append(1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
if dist.get_rank() == 0:
    print(statistics.median(times), peaks[steps // 10], peaks[-1])
dist.destroy_process_group()
