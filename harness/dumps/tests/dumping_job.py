"""Runs small jobs of three forked ranks each, and has PyTorch dump each. Usage: BACKEND FOLDER CASE..."""

import contextlib
import datetime
import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch._inductor.codecache  # A dump with stacks imports it, and so every rank would.
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

BACKEND, FOLDER = sys.argv[1], Path(sys.argv[2])
NCCL = BACKEND == "nccl"
RANKS = 3
BUFFER = {"wrapped": 16}


def ones(*shape):
    return torch.ones(*shape, device="cuda" if NCCL else "cpu")


def shares(size=4):
    return [ones(size) for _ in range(RANKS)]


def healthy(rank, hang):
    pair = dist.new_group([1, 2])
    dist.all_reduce(ones(2, 3))
    if rank > 0:
        dist.broadcast(ones(5), 2, group=pair)
        dist.send(ones(8), 1, group=pair) if rank == 2 else dist.recv(ones(8), 2, group=pair)
    dist.reduce(ones(4), 1)
    dist.all_gather(shares(), ones(4))
    dist.all_gather_into_tensor(ones(12), ones(4))
    dist.all_gather_object([None] * RANKS, "x" * rank)
    dist.gather(ones(4), shares() if rank == 0 else None, 0)
    dist.scatter(ones(4), shares() if rank == 1 else None, 1)
    dist.reduce_scatter_tensor(ones(4), ones(12))
    dist.all_to_all_single(ones(3 * (rank + 1)), ones(6), [rank + 1] * 3, [1, 2, 3])
    ring = [dist.P2POp(dist.isend, ones(3), (rank + 1) % RANKS), dist.P2POp(dist.irecv, ones(3), (rank - 1) % RANKS)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    with dist._coalescing_manager():
        dist.all_reduce(ones(3))
        dist.all_reduce(ones(4))
    if NCCL:
        dist.all_gather([ones(size + 1) for size in range(RANKS)], ones(rank + 1))
        dist.reduce_scatter(ones(rank + 1), [ones(size + 1) for size in range(RANKS)])
    else:
        dist.monitored_barrier()
    torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 2).to(ones(1).device))(ones(1, 3)).sum().backward()
    dist.barrier()


def wrapped(rank, hang):
    pair = dist.new_group([0, 1])
    for step in range(30):
        dist.all_reduce(ones(step + 1))
        if rank < 2:
            dist.all_reduce(ones(1), group=pair)
    hang()
    if rank == 0:
        dist.broadcast(ones(4), 1)
    else:
        dist.all_reduce(ones(4))


def absent(rank, hang):
    dist.all_reduce(ones(2))
    hang()
    if rank != 1:
        dist.all_reduce(ones(3))


def timed_out(rank, hang):
    """Gloo raises, and the ranks dump from their handlers."""
    brief = dist.new_group(timeout=datetime.timedelta(minutes=5))
    dist.barrier(group=brief)
    dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=2), brief)
    with contextlib.suppress(RuntimeError):
        dist.all_reduce(ones(6), group=brief) if rank != 2 else time.sleep(2.5)


def subgroup(rank, hang):
    pair = dist.new_group([0, 2])
    if rank != 1:
        dist.all_reduce(ones(1), group=pair)
    dist.barrier()
    hang()
    if rank == 0:
        dist.all_gather([ones(2), ones(2)], ones(2), group=pair)


def unsent(rank, hang):
    if rank != 1:
        dist.send(ones(7), 0) if rank == 2 else dist.recv(ones(7), 2)
    dist.barrier()
    hang()
    if rank == 0:
        dist.recv(ones(9), 2)


def two_roots(rank, hang):
    """Dumps keep no root, so to them every rank has issued the same."""
    dist.barrier()
    hang()
    dist.broadcast(ones(10), (rank + 1) % RANKS)


def main(rank, case):
    os.environ["TORCH_FR_BUFFER_SIZE"] = str(BUFFER.get(case, 2000))
    folder = FOLDER / case
    recorder = "nccl" if NCCL else "fr"

    def dump_and_exit():
        for suffix, form in [("", ""), (".json", "_json")]:
            (folder / f"trace_{rank}{suffix}").write_bytes(getattr(c10d, f"_dump_{recorder}_trace{form}")())
        # A rank that left would make the others' collectives fail.
        while len(list(folder.glob("*.json"))) < RANKS:
            time.sleep(0.05)
        os._exit(0)

    def dump_once_all_hang():
        (folder / f"ready{'+' * rank}").touch()
        while len(list(folder.glob("ready*"))) < RANKS:
            time.sleep(0.05)
        time.sleep(4)
        dump_and_exit()

    if NCCL:
        torch.cuda.set_device(rank)
    dist.init_process_group(BACKEND, f"file://{folder}/store", rank=rank, world_size=RANKS)
    watcher = threading.Thread(target=dump_once_all_hang)
    globals()[case](rank, watcher.start)
    if watcher.ident is not None:
        watcher.join()
    if NCCL:
        torch.cuda.synchronize()
    dump_and_exit()


# The jobs that hang sleep side by side.
jobs = []
for case in sys.argv[3:]:
    (FOLDER / case).mkdir()
    jobs.append(torch.multiprocessing.start_processes(main, (case,), RANKS, join=False, start_method="fork"))
for job in jobs:
    while not job.join():
        continue
