"""The code agrees on every rank, and the fault lies under it. A stopped process stands in for a cut link."""

import os
import signal
import time

import torch
import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
store = dist.distributed_c10d._get_default_store()
model = DistributedDataParallel(toy.network())
toy.train(model)
total = torch.ones(1)
if dist.get_rank() == 1:
    work = dist.all_reduce(total, async_op=True)
    store.set("waiting", str(os.getpid()))
    work.wait()
else:
    peer = int(store.get("waiting"))
    os.kill(peer, signal.SIGSTOP)
    time.sleep(1)
    if toy.is_fixed():
        os.kill(peer, signal.SIGCONT)
    dist.all_reduce(total)
dist.destroy_process_group()
