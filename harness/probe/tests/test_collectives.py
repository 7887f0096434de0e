"""What the probe reads from each collective, on Gloo and on NCCL."""

import pytest

EVERY_COLLECTIVE = """
    import torch.distributed._functional_collectives as functional
    def ones(*shape): return torch.ones(*shape, device=device)
    total = ones(3)
    dist.all_reduce(total)
    assert total.tolist() == [3] * 3
    assert dist.all_reduce(total, dist.ReduceOp.MAX, async_op=True).get_future().wait()[0].tolist() == [3] * 3
    dist.broadcast(ones(2, 3) if rank else ones(6), 1)
    dist.reduce(ones(2), 2)
    dist.all_gather([ones(2) for _ in range(3)], ones(2))
    dist.all_gather_into_tensor(ones(6), ones(2))
    dist.gather(ones(2), [ones(2) for _ in range(3)] if rank == 1 else None, 1)
    dist.scatter(ones(2), [ones(2) for _ in range(3)] if rank == 2 else None, 2)
    dist.reduce_scatter_tensor(ones(2), ones(6))
    dist.all_to_all_single(ones(6, 2), ones(3 * (rank + 1), 2), [1, 2, 3], [rank + 1] * 3)
    dist.all_gather_object([None] * 3, "x" * rank)
    assert functional.all_reduce(ones(1), "sum", dist.group.WORLD).item() == 3
    with torch.inference_mode():
        dist.all_reduce(ones(1))
    ring = [dist.P2POp(dist.isend, ones(2), (rank + 1) % 3), dist.P2POp(dist.irecv, ones(2), (rank - 1) % 3)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    pair = dist.new_group([0, 2])
    if rank != 1:
        dist.broadcast(ones(1), 2, group=pair)
        dist.send(ones(4), 2, group=pair) if rank == 0 else dist.recv(ones(4), 0, group=pair)
    if device.type == "cpu":
        dist.monitored_barrier()
        assert (dist.send(ones(1), 1) if rank == 0 else dist.recv(ones(1)) if rank == 1 else None) in (None, 0)
        if rank == 0:
            try:
                dist.all_gather([ones(5) for _ in range(3)], ones(2))
            except (RuntimeError, ValueError):
                print("refused")
    else:
        dist.all_gather([ones(size + 1) for size in range(3)], ones(rank + 1))
    dist.barrier()
    dist.destroy_process_group()
    dist.init_process_group("gloo", f"file://{store}-again", rank=rank, world_size=3)
    dist.all_reduce(torch.ones(7))
"""


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_every_collective_agrees_and_a_group_can_be_made_again(harness, backend):
    flags = ["--virtual-gpus", "3"] if backend == "nccl" else []
    outcome = harness.run(harness.job(EVERY_COLLECTIVE, ranks=3, backend=backend), *flags)
    outcome.assert_clean()
    assert outcome.result["measures"]["collectives"] >= 3 * 20
    assert ("refused" in outcome.stdout) == (backend == "gloo")


@pytest.mark.parametrize(
    ("call", "ranks", "words"),
    [
        ("dist.broadcast(torch.ones(2), src=int(rank == 2))", [2], "root"),
        ("dist.all_reduce(torch.ones(2, dtype=torch.int32 if rank == 1 else torch.float32))", [1], "dtype"),
        ("dist.all_to_all_single(torch.ones(3), torch.ones(3 + rank), [1] * 3, [1, 1, 1 + rank])", [], "all_to_all"),
    ],
)
def test_a_disagreement_on_an_argument_is_named(harness, call, ranks, words):
    outcome = harness.run(harness.job(call, ranks=3))
    assert outcome.findings == [("collective-mismatch", ranks)]
    assert words in outcome.message
    assert call in outcome.source
    assert not harness.survivors()


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_a_cycle_across_groups_is_proved(harness, backend):
    job = """
        groups = [dist.new_group(), dist.new_group()]
        value = torch.ones(1, device=device)
        for group in groups:
            dist.all_reduce(value, group=group)
        for group in groups[::-1] if rank else groups:
            dist.all_reduce(value, group=group)  # crossed
        value.item()
    """
    outcome = harness.run(harness.job(job, backend=backend), *(["--virtual-gpus", "2"] if backend == "nccl" else []))
    assert outcome.findings == [("collective-mismatch", [])]
    assert "cycle" in outcome.message
    assert outcome.source[0].endswith("# crossed")


def test_a_hang_is_diagnosed_after_the_ring_has_wrapped(harness):
    job = """
        for _ in range(20000):
            dist.barrier()
        if rank == 1:
            dist.all_reduce(torch.ones(1))
        dist.barrier()
    """
    outcome = harness.run(harness.job(job))
    assert outcome.findings == [("collective-mismatch", [1])]
    again = harness.command("report", "--out", harness.out, harness.out)
    assert again.findings == [("collective-mismatch", [1])]
    assert "dist.all_reduce(torch.ones(1))" in again.source
