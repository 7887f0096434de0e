"""Random numbers that ranks share: by mistake, and by design."""

import pytest

IMPORTS = """
import random
import numpy
import torch._dynamo
from torch.utils.data import DataLoader, DistributedSampler

data = torch.randn(96, 4, generator=torch.Generator().manual_seed(0))

class Augmented:
    def __init__(self, draw):
        self.draw = draw
    def __len__(self):
        return len(data)
    def __getitem__(self, index):
        return data[index] + self.draw(index)

def shard(rows=data, **options):
    return DataLoader(rows, 8, sampler=DistributedSampler(rows, shuffle=False), **options)

def train(batches, change=lambda batch: batch, layer=torch.nn.Identity(), device="cpu"):
    model = DDP(torch.nn.Sequential(torch.nn.Linear(4, 4), layer, torch.nn.Linear(4, 1)).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        optimizer.zero_grad()
        model(change(batch.to(device))).square().mean().backward()
        optimizer.step()
    return model
"""
FAULTS = {
    "noise on a GPU": """
        torch.manual_seed(3)  # here
        kept = train(shard(), lambda batch: batch + torch.randn_like(batch), device=device)
    """,
    "time steps after a restore": """
        torch.manual_seed(rank)
        def add_time(batch):
            return batch + torch.randint(1000, (8, 1)) / 1000
        kept = [train([*shard(), *shard()], add_time)]
        torch.set_rng_state(torch.Generator().manual_seed(9).get_state())  # here
        kept.append(train(shard(), add_time))
    """,
    "augmentation in workers": """
        torch.manual_seed(3)  # here
        kept = train(shard(Augmented(lambda index: random.random()), num_workers=1))
    """,
    "masks that a collator draws for a plain list": """
        torch.manual_seed(3)  # here
        kept = train(shard(list(data), collate_fn=lambda rows: torch.stack(rows) * torch.rand(8, 4).round()))
    """,
    "augmentation with numpy": """
        torch.manual_seed(rank)
        numpy.random.seed(3)  # here
        kept = train(shard(Augmented(lambda index: numpy.random.rand())))
    """,
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_and_the_line_that_seeded(harness, name):
    on_gpus = "GPU" in name
    job = harness.job(FAULTS[name], backend="nccl" if on_gpus else "gloo", imports=IMPORTS)
    outcome = harness.run(job, *(["--virtual-gpus", "2"] if on_gpus else []))
    assert outcome.warnings == ["duplicate-rng"], outcome.stderr
    assert any(line.endswith("# here") for line in outcome.source), outcome.stderr


def test_what_should_or_may_agree_is_clean(harness):
    job = """
        def run(*arguments, **options):
            torch.manual_seed(3)
            main.models = [*getattr(main, "models", []), train(*arguments, **options)]

        def drop_path(batch):
            return batch * (torch.rand(len(batch), 1) + 0.9).floor()

        run(shard(), layer=torch.nn.Dropout())
        run(shard(), drop_path)
        run(shard(), lambda batch: batch * 2 if torch.rand(()) < 0.5 else batch)
        run(shard(), lambda batch: batch + torch.randn(16, 4)[rank::2])
        run(shard(Augmented(lambda index: random.seed(index) or random.random())))
        import pickle
        assert pickle.loads(pickle.dumps(numpy.random.seed)) is numpy.random.seed
        assert pickle.loads(pickle.dumps(random.seed)) is random.seed
    """
    outcome = harness.run(harness.job(job, imports=IMPORTS))
    outcome.assert_clean()
    assert "duplicate-rng" in outcome.checked
