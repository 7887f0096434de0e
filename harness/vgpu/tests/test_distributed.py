"""torch.distributed over the virtual NCCL, between processes."""

import os
import time

import pytest
import torch
import torch.distributed as dist
from forked import forked, join_group
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def on_gpu(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device="cuda")


def own_gpu():
    return torch.device("cuda", torch.cuda.current_device())


@pytest.mark.parametrize("nonblocking", ["0", "1"])
@forked(ranks=3)
def test_every_collective(nonblocking):
    os.environ["TORCH_NCCL_USE_COMM_NONBLOCKING"] = nonblocking
    join_group(device_id=own_gpu())
    rank = dist.get_rank()

    def after(collective, values, *arguments, **options):
        tensor = on_gpu(values)
        collective(tensor, *arguments, **options)
        return tensor.tolist()

    assert after(dist.all_reduce, [rank, 1], dist.ReduceOp.AVG) == [1, 1]
    assert after(dist.all_reduce, [1], dist._make_nccl_premul_sum(on_gpu([rank + 1]))) == [6]
    assert after(dist.broadcast, [rank], src=2) == [2]
    assert after(dist.reduce, [rank], dst=1) == [[0], [3], [2]][rank]
    assert after(dist.all_gather_into_tensor, [0, 0, 0], on_gpu([rank])) == [0, 1, 2]
    assert after(dist.reduce_scatter_tensor, [0], on_gpu([1, 2, 3])) == [3 * (rank + 1)]
    assert after(dist.all_to_all_single, [0, 0, 0], on_gpu([0, 1, 2]) + 10 * rank) == [rank, 10 + rank, 20 + rank]
    ragged = after(dist.all_to_all_single, [0] * 3 * rank, on_gpu([rank] * 3), [rank] * 3, [0, 1, 2])
    assert ragged == sorted([0, 1, 2] * rank)
    assert after(dist.scatter, [0], list(on_gpu([[5], [6], [7]])) if rank == 1 else None, src=1) == [5 + rank]
    objects = [None] * 3 if rank == 0 else None
    dist.gather_object("x" * rank, objects)
    assert objects == (["", "x", "xx"] if rank == 0 else None)

    incoming = on_gpu([0])
    ring = [dist.P2POp(dist.isend, on_gpu([rank]), (rank + 1) % 3), dist.P2POp(dist.irecv, incoming, (rank - 1) % 3)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert incoming.item() == (rank - 1) % 3

    ends = dist.new_group([0, 2])
    if rank != 1:
        assert after(dist.all_reduce, [rank + 1], group=ends) == [4]
    dist.barrier()
    dist.destroy_process_group()


@forked(ranks=8)
def test_eight_ranks_of_ddp_train_like_one_process_on_all_the_data():
    def train(model, inputs):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(10):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(inputs), inputs[:, :2]).backward()
            optimizer.step()
        return [parameter.cpu() for parameter in model.parameters()]

    def network(seed):
        torch.manual_seed(seed)
        return nn.Sequential(nn.Linear(8, 1200), nn.Tanh(), nn.Linear(1200, 2, bias=False), nn.Tanh()).double()

    join_group()
    rank = dist.get_rank()
    inputs = torch.randn(64, 8, generator=torch.Generator().manual_seed(0)).double()
    replicated = train(DistributedDataParallel(network(rank).cuda()), inputs[rank::8].cuda())
    torch.testing.assert_close(replicated, train(network(0), inputs))


@forked(ranks=2)
def test_an_unmatched_all_reduce_first_blocks_the_scalers_step():
    store = join_group()
    model = DistributedDataParallel(nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1)).cuda())
    optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler(init_scale=1)
    inputs = torch.ones(2, 4, device="cuda")
    for step in range(3):
        late = step == 2 and dist.get_rank() == 1
        if late:
            store.wait(["rank 0 is past backward"])
            time.sleep(0.2)
            assert not store.check(["rank 0 is past the step"])
        with torch.autocast("cuda"):
            loss = model(inputs).float().sum()
        scaler.scale(loss).backward()
        if step == 2 and not late:
            store.set("rank 0 is past backward", "")
        scaler.step(optimizer)
        if step == 2 and not late:
            store.set("rank 0 is past the step", "")
        scaler.update()
    dist.barrier()


@forked(ranks=2)
def test_nccl_and_gloo_in_opposite_orders_do_not_deadlock():
    join_group(device_id=own_gpu())
    gloo, values = dist.new_group(backend="gloo"), on_gpu([1, 2])
    if dist.get_rank() == 1:
        dist.barrier(gloo)
    dist.all_reduce(values)
    total = values.relu().sum()
    if dist.get_rank() == 0:
        dist.barrier(gloo)
    assert total.item() == 6


@forked(ranks=2)
def test_a_mismatch_hangs_without_using_the_cpu_until_it_is_aborted():
    store = join_group(device_id=own_gpu())
    work = dist.all_reduce(on_gpu([1] * (1 + dist.get_rank())), async_op=True)
    store.set(str(dist.get_rank()), "")
    store.wait(["0", "1"])
    before = time.process_time()
    time.sleep(1)
    assert time.process_time() - before < 0.1
    assert not work.is_completed()
    dist.distributed_c10d._abort_process_group()
    torch.cuda.synchronize()


@forked(ranks=2)
def test_two_ranks_on_one_gpu_are_refused():
    join_group()
    with pytest.raises(dist.DistBackendError, match=r"(?s)ncclInvalidUsage.*Duplicate GPU detected : rank \d and rank"):
        dist.all_reduce(torch.ones(1, device="cuda:0"))


@forked(ranks=2)
def test_ranks_that_pose_as_hosts_may_share_a_gpu():
    os.environ["NCCL_HOSTID"] = os.environ["RANK"]
    join_group()
    values = torch.ones(1, device="cuda:0")
    dist.all_reduce(values)
    assert values.item() == 2


@forked(ranks=2)
def test_a_communicator_holds_nothing_that_could_outlive_a_crash():
    join_group(device_id=own_gpu())
    dist.barrier()
    with open("/proc/self/maps") as maps:
        shared = [line.split(maxsplit=5)[5].strip() for line in maps if line.split()[1] == "rw-s"]
    assert "/memfd:ranksan-nccl (deleted)" in shared
    assert all(name.endswith("(deleted)") for name in shared)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e5m2])
@forked()
def test_the_nan_check_passes_inf_and_asserts_on_nan(dtype):
    os.environ.update(TORCH_NCCL_NAN_CHECK="1", TORCH_NCCL_ASYNC_ERROR_HANDLING="0", TORCH_NCCL_RETHROW_CUDA_ERRORS="0")
    join_group()
    dist.all_reduce(on_gpu([1, float("inf")]).to(dtype))
    torch.cuda.synchronize()
    with pytest.raises(RuntimeError, match="device-side assert triggered: TORCH_NCCL_NAN_CHECK"):
        dist.all_reduce(on_gpu([1, float("nan")]).to(dtype))
        torch.cuda.synchronize()
