"""The ranks get equally many samples, but a step takes as long as the longest share."""

import time

import torch
import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, default_collate


def decode(samples: list[tuple[torch.Tensor, torch.Tensor]]) -> list[torch.Tensor]:
    """Stands for audio: the first half of each batch is long."""
    rank, size = dist.get_rank(), dist.get_world_size()
    places = torch.arange(len(samples))
    own = places[rank::size] if toy.is_fixed() else places.chunk(size)[rank]
    time.sleep(0.004 * int((own < len(samples) // 2).sum()))
    return list(default_collate([samples[place] for place in own]))


dist.init_process_group("gloo")
model = DistributedDataParallel(toy.network())
optimizer, loader = toy.sgd(model), DataLoader(toy.dataset(), toy.BATCH_SIZE, collate_fn=decode)
for _ in range(toy.EPOCHS):
    toy.train_epoch(model, optimizer, loader)
dist.destroy_process_group()
