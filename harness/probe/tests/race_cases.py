"""race_cases.py bug|fixed [CASE...]: small races and their fixes, for two ranks. Each marks a line that its finding
must show. The tests run them, and ci/races holds PyTorch's sanitizer to them."""

import os
import sys

import torch
import torch.distributed as dist

SIZE = 256


def read_before_the_write(fixed):
    side, data = torch.cuda.Stream(), torch.zeros(SIZE, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        data.fill_(1)
    if fixed:
        torch.cuda.current_stream().wait_stream(side)
    return data.sum()  # races


def write_before_the_read(fixed):
    side, data = torch.cuda.Stream(), torch.ones(SIZE, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        total = data.sum()
    if fixed:
        side.synchronize()
    data.zero_()  # races
    torch.cuda.synchronize()
    return total


def event_recorded_too_early(fixed):
    side, event, data = torch.cuda.Stream(), torch.cuda.Event(), torch.zeros(SIZE, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    event.record(side)
    with torch.cuda.stream(side):
        data.add_(2)
    if fixed:
        event.record(side)
    event.wait()
    event.record(side)
    return data.mean()  # races


def query_that_is_not_awaited(fixed):
    side, data = torch.cuda.Stream(), torch.zeros(SIZE, device="cuda")
    side.query()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        data.add_(3)
    while fixed and not side.query():
        pass
    return data.max()  # races


def prefetched_batch(fixed):
    side, batch = torch.cuda.Stream(), torch.ones(SIZE).pin_memory()
    with torch.cuda.stream(side):
        on_gpu = batch.cuda(non_blocking=True)
    if fixed:
        torch.cuda.current_stream().wait_stream(side)
        on_gpu.record_stream(torch.cuda.current_stream())
    return on_gpu.sum()  # races


def overlapping_columns(fixed):
    side, matrix = torch.cuda.Stream(), torch.zeros(16, 16, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        matrix[:, : 8 if fixed else 9].fill_(1)
    matrix[:, 8:].fill_(2)  # races
    torch.cuda.synchronize()
    return matrix.sum()


def freed_without_record_stream(fixed):
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        data = torch.ones(SIZE, device="cuda")
    torch.cuda.current_stream().wait_stream(side)
    total = data.sum()
    if fixed:
        data.record_stream(torch.cuda.current_stream())
    del data
    with torch.cuda.stream(side):
        torch.full((SIZE,), 7.0, device="cuda")  # races
    return total


def host_reads_a_copy_early(fixed):
    host = torch.zeros(SIZE).pin_memory()
    host.copy_(torch.ones(SIZE, device="cuda"), non_blocking=True)
    if fixed:
        torch.cuda.current_stream().synchronize()
    return torch.tensor(sum(host.tolist()))  # races


def host_refills_a_pinned_buffer(fixed):
    host = torch.ones(SIZE).pin_memory()
    on_gpu = host.cuda(non_blocking=True)
    if fixed:
        torch.ones(1, device="cuda").item()
    host.fill_(5)  # races
    return on_gpu.sum()


def collective_without_wait(fixed):
    data = torch.ones(SIZE, device="cuda")
    work = dist.all_reduce(data, async_op=True)
    if fixed:
        work.wait()
    total = data.sum()  # races
    work.wait()
    return total


def buffer_reused_during_a_send(fixed):
    data = torch.ones(SIZE, device="cuda")
    work = dist.isend(data, 1) if dist.get_rank() == 0 else dist.irecv(data, 0)
    if fixed:
        work.wait()
    data.mul_(3)  # races
    work.wait()
    return data.sum()


def gradient_read_on_another_stream(fixed):
    side, weight = torch.cuda.Stream(), torch.ones(SIZE, device="cuda", requires_grad=True)
    weight.grad = torch.zeros_like(weight)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        loss = weight.square().sum()
        if not fixed:
            loss.backward()
    if fixed:
        # Autograd runs it on the forward's stream, and hands the gradients over to the caller's.
        loss.backward()
    return weight.grad.sum()  # races


CASES = {name: it for name, it in globals().items() if getattr(it, "__module__", None) == __name__}

if __name__ == "__main__":
    torch.cuda.set_device(int(os.environ["RANK"]))
    dist.init_process_group("nccl")
    dist.barrier()
    for name in sys.argv[2:] or CASES:
        try:
            result = CASES[name](sys.argv[1] == "fixed").item()
        except Exception as error:
            result = type(error).__name__
        torch.cuda.synchronize()
        if dist.get_rank() == 0:
            print(name, result, flush=True)
    dist.destroy_process_group()
