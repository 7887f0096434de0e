"""What the probe records of a slow rank. Sleeps are long, so that no load on the machine can hide them."""

import pytest

JOB = """
    class Layer(torch.nn.Linear):
        def forward(self, batch):
            pause("compute")
            return super().forward(batch)

    def pause(phase):
        time.sleep(0.08 if (rank, phase) == (1, {phase!r}) else 0)

    def collate(rows):
        pause("loading")
        return torch.stack(rows)

    torch.manual_seed(rank)
    model = DDP(Layer(4, 1).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for batch in DataLoader(torch.randn(40 * (4 + 4 * rank), 4), 4 + 4 * rank, collate_fn=collate):  # loading
        model(batch.to(device)).square().mean().backward()  # compute
        optimizer.step()  # host
        pause("host")
"""


@pytest.fixture(autouse=True)
def timed(harness):
    harness.timed = True


@pytest.mark.parametrize(("phase", "backend"), [("loading", "gloo"), ("host", "gloo"), ("compute", "nccl")])
def test_the_rank_the_phase_and_its_line(harness, phase, backend):
    imports = "import torch._dynamo\nfrom torch.utils.data import DataLoader"
    job = harness.job(JOB.format(phase=phase), backend=backend, imports=imports)
    outcome = harness.run(job, *(["--virtual-gpus", "2"] if backend == "nccl" else []))
    assert (outcome.warnings, outcome.findings) == (["straggler"], [("straggler", [1])]), outcome.stderr
    finding = outcome.result["findings"][0]
    assert (finding["phase"], finding["batch_ratio"]) == (phase, 2), outcome.stderr
    assert outcome.source[0].endswith(f"# {phase}"), outcome.stderr


@pytest.mark.parametrize(("slower", "found"), [(0.03, []), (0.5, [("straggler", [1])])])
def test_a_host_that_runs_ahead_of_its_gpu_loses_only_the_difference(harness, slower, found):
    body = f"""
        torch.manual_seed(rank)
        model = DDP(torch.nn.Linear(4, 1).to(device))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for step in range(50):
            loss = model(torch.randn(4, 4, device=device)).square().mean()
            time.sleep(0.15 * (1 + rank * {slower}))
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()
    """
    outcome = harness.run(harness.job(body, backend="nccl", imports="import torch._dynamo"), "--virtual-gpus", "2")
    assert outcome.findings == found, outcome.stderr
    assert all(it["share"] < 0.6 for it in outcome.result["findings"]), outcome.stderr
