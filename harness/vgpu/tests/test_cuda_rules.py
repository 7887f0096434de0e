"""What PyTorch refuses, counts and remembers on a GPU."""

import itertools
import os

import pytest
import torch
from forked import forked
from torch.utils.checkpoint import checkpoint

MIB = 1 << 20


@forked()
def test_operands_on_different_devices_are_refused():
    first, second, host = torch.ones(2, 2, device="cuda:0"), torch.ones(2, 2, device="cuda:1"), torch.ones(2, 2)
    with pytest.raises(RuntimeError, match="found at least two devices, cuda:0 and cuda:1!"):
        first + second
    with pytest.raises(RuntimeError, match="found at least two devices, cuda:0 and cpu!"):
        host * first
    with pytest.raises(RuntimeError, match="got mat2 is on cpu, different from other tensors on cuda:0"):
        first @ host
    for refused in (
        lambda: torch.cat([first, second]),
        lambda: torch.tensor(1.0).add_(first[0, 0]),
        lambda: first + second[0, 0],
        lambda: torch.nn.functional.embedding(torch.tensor([0]), first),
        lambda: torch.nn.functional.conv1d(first[None], host[..., None]),
    ):
        with pytest.raises(RuntimeError, match="Expected all tensors to be on the same device"):
            refused()


@forked()
def test_what_cuda_accepts_from_elsewhere_is_accepted():
    values = torch.arange(6.0, device="cuda:1").view(2, 3)
    assert (values * torch.tensor(2.0)).sum().item() == 30
    assert values[torch.tensor([1]), torch.tensor([2])].tolist() == [5]
    assert values.t().to("cuda:0", torch.float64).tolist() == [[0, 3], [1, 4], [2, 5]]
    spread = [values, torch.zeros(1, device="cuda:0"), torch.zeros(1)]
    assert [tensor.flatten()[0].item() for tensor in torch._foreach_add(spread, 1)] == [1, 1, 1]


@forked()
def test_copies_between_devices_apply_lazy_conjugation():
    for source, target in itertools.permutations(["cpu", "cuda:0", "cuda:1"], 2):
        values = torch.tensor([1 + 2j], device=source)
        copy = torch.zeros(1, dtype=values.dtype, device=target)
        copy.conj().copy_(values)
        assert copy.item() == 1 - 2j
        copy.conj().imag.copy_(values.real)
        assert copy.item() == 1 - 1j
        assert copy.copy_(values.conj()).item() == 1 - 2j


@forked()
def test_data_parallel_spreads_one_process_over_two_gpus():
    model, inputs = torch.nn.Linear(4, 2).cuda(), torch.randn(8, 4).cuda()
    alone, spread = (
        torch.autograd.grad(module(inputs).square().sum(), model.weight)
        for module in (model, torch.nn.DataParallel(model))
    )
    torch.testing.assert_close(spread, alone)
    assert torch.cuda.max_memory_allocated(1) > 0


@forked()
def test_each_gpu_has_its_own_generator():
    def draw(device):
        return torch.rand(8, device=device).tolist()

    torch.manual_seed(3)
    host_state = torch.get_rng_state()
    first, again = draw("cuda:0"), draw("cuda:0")
    assert first != again
    assert draw("cuda:1") == first
    torch.nn.functional.dropout(torch.ones(8, device="cuda"))
    assert torch.equal(torch.get_rng_state(), host_state)

    torch.cuda.manual_seed(3)
    state = torch.cuda.get_rng_state()
    assert draw("cuda:0") == first
    assert draw("cuda:1") == again
    torch.cuda.set_rng_state(state)
    assert draw("cuda:0") == first
    torch.cuda.manual_seed(3 + (1 << 32))
    assert draw("cuda:0") != first

    assert torch.rand(8, device="cuda", generator=torch.Generator("cuda").manual_seed(3)).tolist() == first
    with pytest.raises(RuntimeError, match="Expected a 'cuda' device type for generator but found 'cpu'"):
        torch.rand(1, device="cuda", generator=torch.Generator())


@forked()
def test_checkpointing_replays_dropout():
    inputs = torch.ones(4096, device="cuda:1", requires_grad=True)
    outputs = checkpoint(torch.nn.Dropout(0.25), inputs, use_reentrant=False)
    outputs.sum().backward()
    assert torch.equal(inputs.grad, outputs)
    assert (outputs == 0).float().mean().item() == pytest.approx(0.25, abs=0.05)
    assert outputs.max().item() == pytest.approx(4 / 3)


@forked(gpus=4)
def test_visible_devices_can_be_set_after_counting():
    assert torch.cuda.device_count() == 4
    every_uuid = torch.cuda._raw_device_uuid_nvml()
    os.environ["CUDA_VISIBLE_DEVICES"] = "3,1"
    assert torch.cuda.device_count() == 2
    assert [f"GPU-{torch.cuda.get_device_properties(i).uuid}" for i in (0, 1)] == [every_uuid[3], every_uuid[1]]
    assert "virtual" in torch.cuda.get_device_name()
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.cuda.set_device(2)


@forked(CUDA_VISIBLE_DEVICES="")
def test_no_visible_device_means_no_cuda():
    assert not torch.cuda.is_available()


@forked()
def test_only_the_gpu_in_use_gets_a_context():
    torch.cuda.get_device_properties(0)
    torch.cuda.set_device(1)
    torch.ones(2, device="cuda", requires_grad=True).square().sum().backward()
    assert [torch._C._cuda_hasPrimaryContext(i) for i in (0, 1)] == [False, True]


@forked()
def test_use_after_fork_is_refused():
    torch.ones(1, device="cuda")
    if (child := os.fork()) == 0:
        try:
            torch.ones(1, device="cuda")
        except RuntimeError as error:
            os._exit(7 if "Cannot re-initialize CUDA in forked subprocess" in str(error) else 1)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


@forked()
def test_pinned_memory_is_told_apart():
    assert not torch.ones(4).is_pinned()
    assert torch.ones(4).pin_memory()[1:].is_pinned()
    assert torch.ones(4, device="cuda").to("cpu", non_blocking=True).is_pinned()


@pytest.mark.parametrize("allocator", ["expandable_segments:False", "expandable_segments:True"])
@forked(RANKSAN_GPU_MEMORY=str(64 * MIB))
def test_memory_is_counted_and_runs_out(allocator):
    torch._C._accelerator_setAllocatorSettings(allocator)
    big = torch.ones(40 * MIB, dtype=torch.uint8, device="cuda")
    result = big[: 4 * MIB] + 1
    assert (torch.cuda.memory_allocated(0), torch.cuda.memory_allocated(1)) == (44 * MIB, 0)
    assert torch.cuda.mem_get_info() == (64 * MIB - torch.cuda.memory_reserved(), 64 * MIB)
    with pytest.raises(torch.OutOfMemoryError, match="total capacity of 64.00 MiB"):
        big + 1
    assert result[-1].item() == 2
    del big, result
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[0]) == (0, 64 * MIB)
    assert torch.cuda.max_memory_allocated() >= 44 * MIB


@forked()
def test_the_profiler_gets_its_cpu_events():
    with torch.profiler.profile() as profile:
        torch.ones(4, 4, device="cuda").mm(torch.ones(4, 4, device="cuda")).sum().item()
    assert "aten::mm" in {event.name for event in profile.events()}
