"""The replicas are equal, so it seems not to matter who saves. But each save first empties the file."""

import tempfile

import torch
import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(toy.network())
optimizer, loader = toy.sgd(model), toy.shard(toy.dataset())
with tempfile.TemporaryDirectory() as own_folder:
    folders = [own_folder]
    dist.broadcast_object_list(folders)
    for _ in range(toy.EPOCHS):
        toy.train_epoch(model, optimizer, loader)
        if dist.get_rank() == 0 or not toy.is_fixed():
            torch.save(model.state_dict(), f"{folders[0]}/last.pt")
    dist.barrier()
dist.destroy_process_group()
