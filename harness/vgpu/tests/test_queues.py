"""Where the host runs ahead of a stream, and where it waits."""

import pytest
import torch
from forked import forked
from stalled_stream import stalled_stream
from torch import nn


def train(model, optimizer, inputs, labels):
    for _ in range(3):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return loss


@pytest.mark.parametrize("options", [{"foreach": False}, {"foreach": True}, {"fused": True}], ids=str)
@forked()
def test_whole_training_steps_queue_and_give_the_same_bits(options):
    def prepare():
        torch.manual_seed(0)
        model = nn.Sequential(
            nn.Embedding(10, 8),
            nn.TransformerEncoderLayer(8, 2, 16, dropout=0.1, batch_first=True),
            nn.Conv1d(6, 4, 3),
            nn.BatchNorm1d(4),
            nn.MaxPool1d(2),
            nn.Flatten(),
            nn.Linear(12, 3),
        ).cuda()
        data = torch.randint(10, (5, 6), device="cuda"), torch.randint(3, (5,), device="cuda")
        return model, torch.optim.AdamW(model.parameters(), **options), *data

    at_once = prepare()
    expected = train(*at_once)
    queued = prepare()
    with stalled_stream() as released:
        loss = train(*queued)
        assert not released.is_set()
        assert not torch.cuda.current_stream().query()
    assert loss.item() == expected.item()
    torch.testing.assert_close(queued[0].state_dict(), at_once[0].state_dict(), rtol=0, atol=0)


@forked()
def test_copies_and_indexing_do_not_block():
    values, positions = torch.zeros(8, device="cuda"), torch.tensor([1, 6], device="cuda")
    pinned, pageable, factor = torch.zeros(4).pin_memory(), torch.arange(8.0), torch.tensor(2.0)
    with stalled_stream() as released:
        values.copy_(pageable, non_blocking=True).mul_(factor)
        # Both were taken by value.
        pageable.zero_()
        factor.zero_()
        pinned.copy_(torch.cat([values.index_select(0, positions), values[positions // positions]]), non_blocking=True)
        elsewhere = values.to("cuda:1")
        assert not released.is_set()
        assert pinned.tolist() == [0, 0, 0, 0]
    assert pinned.tolist() == [2, 12, 2, 2]
    assert elsewhere.sum().item() == 56


@forked()
def test_the_host_waits_where_it_needs_data():
    values = torch.zeros(3, device="cuda")
    for needs_data in (
        lambda: values.sum().item() == 3,
        lambda: values.cpu().tolist() == [1, 1, 1],
        lambda: len(values.nonzero()) == 3,
        lambda: len(values[values > 0]) == 3,
        lambda: len(values.cumsum(0).unique()) == 3,
        lambda: len(torch._unique(values.cumsum(0))[0]) == 3,
        lambda: torch.equal(values, torch.ones_like(values)),
    ):
        values.zero_()
        with stalled_stream(0.05) as released:
            values.add_(1)
            assert needs_data()
            assert released.is_set()


@forked()
def test_only_events_order_streams():
    values, side = torch.zeros(1, device="cuda"), torch.cuda.Stream()
    with stalled_stream():
        values.add_(1)
        with torch.cuda.stream(side):
            assert values.item() == 0
            side.wait_stream(torch.cuda.default_stream())
            after = values * 5
            assert not side.query()
    side.synchronize()
    assert after.item() == 5


@forked()
def test_out_arguments_are_resized_in_the_queue():
    values, out = torch.tensor([8.0, 3.0], device="cuda"), torch.empty(0, device="cuda")
    with stalled_stream() as released:
        torch.outer(values, values, out=out)
        mantissa, exponent = torch.frexp(values)
        assert out.shape == (2, 2) and not released.is_set()
    assert (out.tolist(), mantissa.tolist(), exponent.tolist()) == ([[64, 24], [24, 9]], [0.5, 0.75], [4, 2])


@forked()
def test_a_wrong_shape_raises_at_the_call():
    with stalled_stream(0.05), pytest.raises(RuntimeError, match="must match the size"):
        torch.ones(2, device="cuda") + torch.ones(3, device="cuda")
    assert torch.ones(2, device="cuda").sum().item() == 2


@forked()
def test_bad_data_in_queued_work_faults_the_gpu():
    values, position = torch.ones(2, device="cuda"), torch.tensor([5], device="cuda")
    with pytest.raises(RuntimeError, match="device-side assert triggered: aten::index_select"), stalled_stream():
        result = values.index_select(0, position)
    with pytest.raises(RuntimeError, match="device-side assert triggered"):
        result.item()


@forked()
def test_a_sleep_holds_its_own_stream_and_not_the_host():
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.cuda._sleep(1_410_000_000 * 600)
    assert torch.ones(1, device="cuda").item() == 1
    assert not side.query()
