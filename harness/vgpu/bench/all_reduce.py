"""One all-reduce and the wait for its result, on the virtual NCCL and on Gloo."""

from functools import partial

import torch
import torch.distributed as dist
from pairs import compare, join_groups


def all_reduce_and_wait(values: torch.Tensor) -> None:
    dist.all_reduce(values)
    torch.cuda.current_stream().synchronize()


gloo = join_groups()
print(f"all-reduce on {dist.get_world_size()} virtual GPUs, as a share of Gloo's time")
for size in (4, 1 << 10, 64 << 10, 1 << 20, 8 << 20, 64 << 20):
    on_cpu = torch.zeros(size // 4)
    peer = partial(dist.all_reduce, on_cpu, group=gloo)
    compare(f"{size} bytes", partial(all_reduce_and_wait, on_cpu.cuda()), peer, gloo)
dist.destroy_process_group()
