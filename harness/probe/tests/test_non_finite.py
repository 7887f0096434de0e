"""NaN and Inf: where they first arose, and those that do no harm."""

import pytest

IMPORTS = """
import torch._dynamo
NAN = float("nan")

def build(device, wrap=DDP):
    torch.manual_seed(0)
    model = wrap(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1)).to(device))
    torch.manual_seed(1 + dist.get_rank())
    return model, torch.optim.SGD(model.parameters(), lr=0.1)
"""
LOOP = """
    model, optimizer = build(device)
    for step in range(1, 7):
        bad = (rank, step) == (1, 4)
        batch = torch.randn(8, 4).to(device)
        {before}
        output = model(batch)  # input
        {loss}
        optimizer.zero_grad()
        loss.backward()  # backward
        optimizer.step()
"""
PLAIN = "loss = output.square().mean()"
FAULTS = {
    "input": ("batch[3, 2] = NAN if bad else 0", PLAIN, None),
    "loss": ("", "loss = (output * (not bad)).sum() / torch.tensor(0.0 if bad else 8.0).to(device)  # made", "div"),
    "gradient": ("", "loss = (output * (not bad)).square().sum().sqrt()  # made", "div"),
}


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
@pytest.mark.parametrize("stage", FAULTS)
def test_the_rank_step_and_stage(harness, stage, backend):
    before, loss, operator = FAULTS[stage]
    job = harness.job(LOOP.format(before=before, loss=loss), backend=backend, imports=IMPORTS)
    outcome = harness.run(job, *(["--virtual-gpus", "2"] if backend == "nccl" else []))
    assert outcome.findings == [("non-finite", [1])], outcome.stderr
    finding = outcome.result["findings"][0]
    assert (finding["stage"], finding["step"]) == (stage, 4), outcome.stderr
    marks = {line.rpartition("# ")[2] for line in outcome.source}
    assert ("input" if stage == "input" else "backward") in marks, outcome.stderr
    if backend == "nccl" and operator:
        assert "made" in marks and operator in outcome.stderr
    if (backend, stage) == ("gloo", "gradient"):
        assert finding["tensor"] == "1.bias"


def test_one_that_the_optimizer_makes_is_nobodys(harness):
    job = LOOP.format(before="optimizer.param_groups[0]['lr'] = float('inf') if step == 3 else 0.1", loss=PLAIN)
    outcome = harness.run(harness.job(job, imports=IMPORTS))
    assert outcome.findings == [("non-finite", [])], outcome.stderr
    assert [outcome.result["findings"][0][key] for key in ("stage", "step")] == ["update", 3]


def test_steps_that_are_discarded_or_undone_are_clean_and_not_blamed_later(harness):
    job = """
        model, optimizer = build(device, lambda it: DDP(Masked(it)))
        for step in range(1, STEPS + 1):
            mask = torch.zeros(8, 1).masked_fill(torch.arange(8)[:, None] > 5, float("-inf"))
            loss = model(torch.randn(8, 4), mask)[0].sum() * (NAN if (rank, step) in ((0, 2), (0, 5), (1, 9)) else 1)
            saved = {name: it.clone() for name, it in model.state_dict().items()}
            optimizer.zero_grad()
            loss.backward()
            if step != 2:
                optimizer.step()
            if step == 5:
                model.load_state_dict(saved)
    """
    masked = """
class Masked(torch.nn.Sequential):
    def forward(self, batch, mask):
        return (self[0](batch) + mask).softmax(0)
"""
    outcome = harness.run(harness.job(job, imports=IMPORTS + masked + "STEPS = 8"))
    outcome.assert_clean()
    assert "non-finite" in outcome.checked
    outcome = harness.run(harness.job(job, imports=IMPORTS + masked + "STEPS = 9"))
    assert outcome.findings == [("non-finite", [1])], outcome.stderr
    assert [outcome.result["findings"][0][key] for key in ("stage", "step")] == ["loss", 9]
