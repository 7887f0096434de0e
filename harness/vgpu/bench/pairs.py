"""Times two ways of doing one thing in alternation, so that both meet the same machine."""

import os
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

PAIRS = 15
SECONDS_PER_SAMPLE = 0.05


def join_groups() -> dist.ProcessGroup:
    """The default group uses NCCL; the one returned uses Gloo."""
    torch.cuda.set_device(int(os.environ["RANK"]))
    dist.init_process_group("nccl")
    return dist.new_group(backend="gloo")


def _seconds(action: Callable[[], object], repeats: int, gloo: dist.ProcessGroup) -> float:
    dist.barrier(gloo)
    start = time.perf_counter()
    for _ in range(repeats):
        action()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def compare(name: str, virtual: Callable[[], object], peer: Callable[[], object], gloo: dist.ProcessGroup) -> None:
    _seconds(virtual, 3, gloo)
    _seconds(peer, 2, gloo)
    repeats = torch.tensor(1 + int(SECONDS_PER_SAMPLE / _seconds(peer, 2, gloo)))
    dist.broadcast(repeats, 0, gloo)
    pairs = [(_seconds(virtual, int(repeats), gloo), _seconds(peer, int(repeats), gloo)) for _ in range(PAIRS)]
    low, middle, high = statistics.quantiles(ours / theirs for ours, theirs in pairs)
    peer_time = statistics.median(theirs for _, theirs in pairs)
    print(f"  {name:24} {middle:5.2f}  (quartiles {low:.2f} to {high:.2f}; the peer takes {peer_time * 1e3:.3f} ms)")
