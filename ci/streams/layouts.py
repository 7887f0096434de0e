"""layouts.py NAME: a few steps of one small model, in a layout that uses side streams. Rank 0 prints the last loss."""

import os
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import fsdp
from torch.utils.checkpoint import checkpoint

STEPS, ROWS, WIDTH = 6, 32, 64
RANK = int(os.environ["RANK"])


def network() -> nn.Sequential:
    torch.manual_seed(0)
    blocks = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.GELU()) for _ in range(4))
    model = nn.Sequential(*blocks).cuda()
    torch.manual_seed(1 + RANK)
    return model


def train(forward: Callable[[torch.Tensor], torch.Tensor], finish: Callable[[torch.Tensor], object]) -> float:
    for _ in range(STEPS):
        loss = forward(torch.randn(ROWS, WIDTH).pin_memory().cuda(non_blocking=True)).float().square().mean()
        finish(loss)
    return loss.item()


def with_sgd(model: nn.Module, forward: Callable[[torch.Tensor], torch.Tensor] | None = None) -> float:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)

    def finish(loss: torch.Tensor) -> None:
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return train(forward or model, finish)


def sharded(**options: Any) -> nn.Module:
    model = network()
    for part in (*model, model):
        fsdp.fully_shard(part, **options)
    return model


def ddp() -> float:
    return with_sgd(nn.parallel.DistributedDataParallel(network(), bucket_cap_mb=0.01, gradient_as_bucket_view=True))


def fsdp1(**options: Any) -> float:
    policy = fsdp.wrap.ModuleWrapPolicy([nn.Linear])
    return with_sgd(fsdp.FullyShardedDataParallel(network(), auto_wrap_policy=policy, device_id=RANK, **options))


def fsdp2_step_in_backward() -> float:
    def step(parameter: torch.Tensor) -> None:
        assert parameter.grad is not None
        parameter.detach().sub_(parameter.grad, alpha=0.5)
        parameter.grad = None

    model = sharded(offload_policy=fsdp.CPUOffloadPolicy())
    for parameter in model.parameters():
        parameter.register_post_accumulate_grad_hook(step)
    return train(model, torch.Tensor.backward)


def pipeline() -> float:
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    half = network()[2 * RANK : 2 * RANK + 2]
    optimizer = torch.optim.SGD(half.parameters(), lr=0.5)
    schedule = Schedule1F1B(PipelineStage(half, RANK, 2, torch.device("cuda", RANK)), 4, nn.functional.mse_loss)
    for _ in range(STEPS):
        batch = torch.randn(ROWS, WIDTH).cuda()
        schedule.step(batch) if RANK == 0 else schedule.step(target=batch)
        optimizer.step()
        optimizer.zero_grad()
    return float(sum(it.detach().sum() for it in half.parameters()))


def zero(stage: int, **options: Any) -> float:
    import deepspeed

    model = network()
    config = {
        "train_micro_batch_size_per_gpu": ROWS,
        "optimizer": {"type": "AdamW", "params": {"lr": 1e-2}},
        "bf16": {"enabled": True},
        "zero_optimization": {"stage": stage, "overlap_comm": True, "reduce_bucket_size": 5000} | options,
    }
    engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
    return train(lambda batch: engine(batch.bfloat16()), lambda loss: (engine.backward(loss), engine.step()))


def zero3_on_side_stream() -> float:
    with torch.cuda.stream(torch.cuda.Stream()):
        return zero(3)


def offloaded_activations() -> float:
    from torchtune.training import OffloadActivations

    model, offload = (
        nn.parallel.DistributedDataParallel(Checkpointed(*network())),
        OffloadActivations(use_streams=True, max_fwd_stash_size=1),
    )

    def forward(batch: torch.Tensor) -> torch.Tensor:
        with offload:
            result: torch.Tensor = model(batch)
        return result

    return with_sgd(model, forward)


class Checkpointed(nn.Sequential):
    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        batch = batch.view(2, -1, WIDTH)
        for block in self:
            batch = checkpoint(block, batch, use_reentrant=False)
        return batch


LAYOUTS: dict[str, Callable[[], float]] = {
    "ddp": ddp,
    "fsdp1": fsdp1,
    "fsdp1-offload": lambda: fsdp1(cpu_offload=fsdp.CPUOffload(True)),
    "fsdp2": lambda: with_sgd(sharded(mp_policy=fsdp.MixedPrecisionPolicy(torch.bfloat16, torch.float32))),
    "fsdp2-offload": lambda: with_sgd(sharded(offload_policy=fsdp.CPUOffloadPolicy())),
    "fsdp2-step-in-backward": fsdp2_step_in_backward,
    "pipeline": pipeline,
    "zero1": lambda: zero(1),
    "zero2": lambda: zero(2),
    "zero2-separate-gradients": lambda: zero(2, contiguous_gradients=False),
    # As a language model's embedding is.
    "zero2-weight-above-bucket": lambda: zero(2, reduce_bucket_size=WIDTH * WIDTH // 2),
    "zero3": lambda: zero(3),
    "zero3-on-side-stream": zero3_on_side_stream,
    "offloaded-activations": offloaded_activations,
}

if __name__ == "__main__":
    torch.cuda.set_device(RANK)
    dist.init_process_group("nccl")
    result = LAYOUTS[sys.argv[1]]()
    if RANK == 0:
        print(f"result {result:.6f}", flush=True)
    dist.barrier()
    torch.cuda.synchronize()
    os._exit(0)
