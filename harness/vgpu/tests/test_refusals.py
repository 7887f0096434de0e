"""What cannot run says so: to the caller, and in the notes that make the verdict inconclusive."""

import ctypes

import pytest
import torch
from forked import forked, notes
from ranksan import vgpu


def assert_noted(name):
    assert any(line.startswith("unsupported: ") and name in line for line in notes()), notes()


@forked()
def test_an_operator_without_a_cpu_kernel_is_named():
    values = torch.ones(2, device="cuda")
    with pytest.raises(NotImplementedError, match="aten::_fused_dropout cannot run on virtual GPUs"):
        torch._fused_dropout(values, 0.5)
    assert_noted("aten::_fused_dropout")
    assert values.sum().item() == 2


@forked()
def test_a_cuda_kernel_is_named():
    values = torch.ones(2, device="cuda")
    runtime, stub, name = ctypes.CDLL(None), ctypes.c_void_p(8), ctypes.c_char_p(b"_Z5fusedPf")
    runtime["__cudaRegisterFunction"](None, stub, None, name, 0, None, None, None, None, None)
    assert runtime.cudaLaunchKernelExC(None, stub, None) != 0
    with pytest.raises(RuntimeError, match=r"CUDA kernel fused\(float\*\) cannot run on virtual GPUs"):
        values.tolist()
    assert_noted("fused(float*)")


@forked()
def test_graph_capture_is_refused():
    with pytest.raises(RuntimeError, match="turn CUDA graphs off"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        pass
    assert_noted("CUDA graph capture")


@forked()
def test_compile_runs_eagerly_with_a_notice():
    vgpu.attach()
    model, inputs = torch.nn.Linear(2, 2).cuda(), torch.ones(2, device="cuda")
    assert notes() == []
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    assert torch.equal(compiled(inputs), model(inputs))
    assert list(compiled.state_dict()) == ["_orig_mod.weight", "_orig_mod.bias"]
    assert notes() == ["notice: torch.compile runs eagerly on virtual GPUs"]


@forked()
def test_a_cpu_only_pytorch_is_told_what_to_install():
    torch.version.cuda = None
    with pytest.raises(SystemExit, match="install the CUDA build"):
        vgpu.attach()
    assert_noted("a build without CUDA")


@forked()
def test_a_private_cuda_runtime_cannot_fail_in_silence():
    values = torch.ones(2, device="cuda")
    # A handle's own symbols escape interposition, as those of a statically linked runtime do.
    assert ctypes.CDLL("libcudart.so.13").cudaMemset(ctypes.c_void_p(values.data_ptr()), 0, 8) != 0
    with pytest.raises(RuntimeError, match="a CUDA runtime of its own"):
        values.tolist()
    assert_noted("a CUDA runtime of its own")
