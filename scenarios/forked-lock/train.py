"""A forked worker gets a copy of a held lock, and nobody is there to release the copy."""

import contextlib
import threading

import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Cache(Dataset):
    def __init__(self) -> None:
        self.rows = toy.dataset()
        self.lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> object:
        with self.lock:
            return self.rows[index]


dist.init_process_group("gloo")
cache = Cache()
sampler = DistributedSampler(cache, shuffle=False)
loader = DataLoader(cache, toy.BATCH_SIZE, sampler=sampler, num_workers=1, multiprocessing_context="fork")
model = DistributedDataParallel(toy.network())
optimizer = toy.sgd(model)
for epoch in range(toy.EPOCHS):
    refreshing = epoch == 1 and dist.get_rank() == 1
    with cache.lock if refreshing and not toy.is_fixed() else contextlib.nullcontext():
        batches = iter(loader)
    toy.train_epoch(model, optimizer, batches)
dist.destroy_process_group()
