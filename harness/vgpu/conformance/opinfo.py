#!/usr/bin/env python3
"""Run PyTorch's own OpInfo samples on a virtual GPU against the CPU, forward and backward.

    LD_PRELOAD=$PWD/build/lib/ranksan/vgpu/libcuda.so.1 RANKSAN_VIRTUAL_GPUS=1 \\
        .venv/bin/python harness/vgpu/conformance/opinfo.py

Each sample runs twice on the GPU: on an idle stream, where operators run at once, and on one that is
behind, where they are queued. An operator agrees if all of its samples do.
"""

import argparse
import contextlib
import sys
import warnings
from collections.abc import Callable
from itertools import islice
from typing import Any

import torch
from stalled_stream import stalled_stream
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

REQUIRED_SHARE = 0.98


def is_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor)


def copy_to(device: str, value: Any) -> Any:
    """Moves what the sample put on the GPU, keeping strides and offsets. Some arguments belong on the CPU."""
    if isinstance(value, str | torch.device) and str(value).startswith("cuda"):
        return device
    if not is_tensor(value):
        return value
    target = device if value.is_cuda else "cpu"
    plain = value.detach()
    if plain.layout == torch.strided:
        memory = plain.new_empty(0).set_(plain.untyped_storage()).to(target, copy=True)
        plain = memory.as_strided(plain.shape, plain.stride(), plain.storage_offset())
    return plain.to(target).detach().requires_grad_(value.requires_grad)


def evaluate(op: Any, sample: Any, device: str, setting: Callable[[], Any] = contextlib.nullcontext) -> list[Any]:
    first, args, kwargs = inputs = tree_map(lambda v: copy_to(device, v), (sample.input, sample.args, sample.kwargs))
    leaves = [value for value in tree_leaves(inputs) if is_tensor(value) and value.requires_grad]
    with setting():
        result = op(first, *args, **kwargs)
        tracked = [v for v in tree_leaves(sample.output_process_fn_grad(result)) if is_tensor(v) and v.requires_grad]
        gradients = []
        if tracked and leaves:
            gradients = torch.autograd.grad(tracked, leaves, [seed_like(v) for v in tracked], allow_unused=True)
    return [v.detach().cpu() if is_tensor(v) else v for v in (*tree_leaves(result), *gradients)]


def seed_like(output: torch.Tensor) -> torch.Tensor:
    # All ones would give a zero gradient through softmax and the norms.
    return torch.linspace(0.5, 1.5, output.numel(), device=output.device).reshape(output.shape).to(output.dtype)


def compare(expected: list[Any], actual: list[Any], values: bool) -> None:
    for want, got in zip(expected, actual, strict=True):
        if is_tensor(want) and not values:
            assert (want.shape, want.dtype) == (got.shape, got.dtype), "shapes or dtypes differ"
        elif is_tensor(want) or isinstance(want, float):
            torch.testing.assert_close(got, want, equal_nan=True)
        else:
            assert want == got, f"{got!r} is not {want!r}"


def draws_random_numbers(op: Any, sample: Any) -> bool:
    """Such values cannot be compared: the two devices' generators differ, on real GPUs too."""
    # OpInfo's wrapper of random operators puts the generator back, so watch the operators instead.
    with _SeededOperators() as watch:
        evaluate(op, sample, "cpu")
    return watch.drew


class _SeededOperators(TorchDispatchMode):
    drew = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before = torch.get_rng_state() if torch.Tag.nondeterministic_seeded in func.tags else None
        result = func(*args, **(kwargs or {}))
        self.drew |= before is not None and not torch.equal(before, torch.get_rng_state())
        return result


def check(op: Any, dtype: torch.dtype, sample_limit: int | None) -> int:
    """Returns how many samples agreed, and raises at the first that does not."""
    agreed = 0
    differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    for sample in islice(op.sample_inputs("cuda", dtype, requires_grad=differentiable), sample_limit):
        try:
            expected = evaluate(op, sample, "cpu")
        except RuntimeError:
            continue  # A sample for CUDA alone.
        values = not ("empty" in op.name or draws_random_numbers(op, sample))
        for setting in (contextlib.nullcontext, lambda: stalled_stream(0.002)):
            compare(expected, evaluate(op, sample, "cuda", setting), values)
        agreed += 1
    return agreed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="only these operators")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only every Nth operator")
    parser.add_argument("--samples", type=int, metavar="N", help="only the first N samples of each")
    options = parser.parse_args()
    if not torch.cuda.is_available() or "virtual" not in torch.cuda.get_device_name():
        parser.error("this process has no virtual GPU; see --help")
    warnings.simplefilter("ignore")
    dtype = getattr(torch, options.dtype)

    shared = [op for op in op_db if op.supports_dtype(dtype, "cpu") and op.supports_dtype(dtype, "cuda")]
    # The jiterator's entries list CPU dtypes, but it compiles CUDA source and refuses CPU tensors.
    shared = [op for op in shared if not op.name.startswith("jiterator")]
    chosen = [op for op in shared if not options.names or op.full_name in options.names][:: options.every]
    if not chosen:
        parser.error(f"no operator named {' or '.join(options.names)} supports {dtype} on both devices")
    agreeing = samples = 0
    for op in chosen:
        try:
            agreed = check(op, dtype, options.samples)
            assert agreed > 0, "no sample ran on the CPU"
        except Exception as error:
            print(f"{op.full_name}: {type(error).__name__}: {' '.join(str(error).split())[:240]}", flush=True)
            torch.cuda.synchronize()  # A faulted GPU would fail all the rest.
        else:
            agreeing += 1
            samples += agreed
    print(f"{agreeing} of {len(chosen)} operators agree ({agreeing / len(chosen):.1%}), on {samples} samples")
    return 0 if agreeing >= REQUIRED_SHARE * len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
