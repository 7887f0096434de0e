"""What training uses and the CPU has no kernel for, or another one."""

import copy

import pytest
import torch
from forked import forked, join_group
from stalled_stream import stalled_stream
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.experimental._attention import context_parallel, context_parallel_unshard
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.utils._pytree import tree_leaves


def outputs_and_gradients(function, inputs, parameters=()):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    outputs = tree_leaves(function(*inputs))
    gradients = torch.autograd.grad(sum(output.sin().sum() for output in outputs), [*inputs, *parameters])
    return [tensor.detach().cpu() for tensor in (*outputs, *gradients)]


def assert_same_on_gpu(module, *inputs):
    on_gpu = copy.deepcopy(module).cuda()
    torch.testing.assert_close(
        outputs_and_gradients(on_gpu, [tensor.cuda() for tensor in inputs], list(on_gpu.parameters())),
        outputs_and_gradients(module, inputs, list(module.parameters())),
    )


@forked()
def test_layers_agree_with_the_cpu_even_with_cudnn_switched_on():
    torch.backends.cudnn.enabled = torch.backends.cudnn.benchmark = True
    torch.set_default_dtype(torch.float64)
    for layer in (
        nn.LSTM(4, 5, num_layers=2, bidirectional=True),
        nn.LSTM(4, 5, bias=False, proj_size=2),
        nn.GRU(4, 5, num_layers=2, bidirectional=True),
        nn.GRU(4, 5, bias=False),
        nn.RNN(4, 5),
        nn.RMSNorm(4),
        nn.RMSNorm([3, 4], elementwise_affine=False),
        nn.BatchNorm1d(3),
        nn.Conv1d(3, 6, 2, groups=3),
        nn.ConvTranspose1d(3, 2, 2),
        nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0),
    ):
        assert_same_on_gpu(layer, torch.randn(6, 3, 4))


@forked()
def test_attention_agrees_with_its_definition_under_every_back_end():
    query, key, value = torch.randn(2, 4, 37, 8), torch.randn(2, 2, 37, 8), torch.randn(2, 2, 37, 8)
    visible = torch.rand(37, 37) > 0.3
    for mask, causal in ((None, False), (None, True), (visible, False), (torch.randn(2, 1, 37, 37), False)):

        def attend(*inputs, mask=mask, causal=causal):
            mask = None if mask is None else mask.to(inputs[0].device)
            return scaled_dot_product_attention(*inputs, mask, is_causal=causal, enable_gqa=True)

        with sdpa_kernel(SDPBackend.MATH):
            expected = outputs_and_gradients(attend, [query, key, value])
        for backend in (SDPBackend.MATH, SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION):
            with sdpa_kernel(backend):
                actual = outputs_and_gradients(attend, [query.cuda(), key.cuda(), value.cuda()])
            torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("queries", "causal"), [(37, False), (37, True), (5, True)])
@forked()
def test_flash_attention_aligns_its_causal_mask_with_the_last_key(queries, causal):
    inputs = [torch.randn(2, 4, queries, 8), torch.randn(2, 2, 37, 8), torch.randn(2, 2, 37, 8)]
    visible = torch.ones(queries, 37, dtype=torch.bool).tril(37 - queries if causal else 37)
    expected = outputs_and_gradients(lambda *it: scaled_dot_product_attention(*it, visible, enable_gqa=True), inputs)
    flash = torch.ops.aten._scaled_dot_product_flash_attention
    on_gpu = [tensor.cuda() for tensor in inputs]
    actual = outputs_and_gradients(lambda *it: flash(*it, is_causal=causal)[0], on_gpu)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    with stalled_stream() as released:
        queued = flash(*on_gpu, is_causal=causal)[0]
        assert not released.is_set()
    assert torch.equal(queued.cpu(), actual[0])


# The memory-efficient back end pads to 32 positions, which PyTorch does not undo.
@pytest.mark.parametrize(("dtype", "length", "error"), [(torch.float16, 40, 5e-3), (torch.float32, 128, 1e-4)])
@forked(ranks=2)
def test_context_parallel_attention_equals_attention_on_the_whole_sequence(dtype, length, error):
    join_group()
    torch.manual_seed(0)
    whole = [torch.randn(2, 4, length, 16, dtype=dtype) for _ in range(3)]

    def attend(*inputs):
        # Context parallelism replaces the module's function.
        return nn.functional.scaled_dot_product_attention(*inputs, is_causal=True)

    expected = outputs_and_gradients(attend, whole)
    mesh, parts = init_device_mesh("cuda", (2,)), [tensor.cuda() for tensor in whole]
    with context_parallel(mesh, buffers=parts, buffer_seq_dims=[2] * 3):
        actual = [tensor.cuda() for tensor in outputs_and_gradients(attend, parts)]
    actual = context_parallel_unshard(mesh, actual, [2] * 4)
    torch.testing.assert_close([tensor.cpu() for tensor in actual], expected, rtol=error, atol=error)


@forked(ranks=3)
def test_sync_batch_norm_equals_batch_norm_on_the_whole_batch():
    join_group()
    torch.manual_seed(0)
    whole, plain = torch.randn(7, 3, 4, 2) * 3 + 1, nn.BatchNorm2d(3)
    nn.init.normal_(plain.weight)
    nn.init.normal_(plain.bias)
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain)).cuda()
    share = [slice(0, 1), slice(1, 3), slice(3, 7)][torch.distributed.get_rank()]

    expected = outputs_and_gradients(plain, [whole], list(plain.parameters()))
    actual = outputs_and_gradients(synced, [whole[share].cuda()], list(synced.parameters()))
    for_parameters = torch.stack(actual[2:]).cuda()
    torch.distributed.all_reduce(for_parameters)
    torch.testing.assert_close(actual[:2], [tensor[share] for tensor in expected[:2]])
    torch.testing.assert_close(for_parameters.cpu(), torch.stack(expected[2:]))
    torch.testing.assert_close(synced.state_dict(), plain.state_dict(), check_device=False)


@forked()
def test_fused_and_foreach_optimizers_agree_with_the_plain_ones():
    def trained(kind, device, **options):
        torch.manual_seed(0)
        model, inputs = nn.Linear(4, 3).to(device), torch.randn(5, 4).to(device)
        optimizer = kind(model.parameters(), lr=0.1, weight_decay=0.01, **options)
        for _ in range(3):
            optimizer.zero_grad()
            model(inputs).square().mean().backward()
            optimizer.step()
        return model.weight.cpu()

    for kind in (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW):
        torch.testing.assert_close(trained(kind, "cuda", fused=True), trained(kind, "cpu"))
    for kind in (torch.optim.Adam, torch.optim.RMSprop, torch.optim.Adagrad, torch.optim.NAdam):
        torch.testing.assert_close(trained(kind, "cuda", foreach=True), trained(kind, "cpu"))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.Flatten(2))
        self.recurrent = nn.LSTM(16, 8, batch_first=True)
        self.sequence = nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True), nn.Linear(8, 3))

    def forward(self, images):
        return self.sequence(self.recurrent(self.image(images))[0]).log_softmax(-1)[..., 0].mean().neg()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@forked()
def test_autocast_stays_near_full_precision(dtype):
    torch.manual_seed(0)
    model, images = Mixed().cuda(), torch.randn(6, 2, 6, 6).cuda()

    def gradient(enabled):
        with torch.autocast("cuda", dtype, enabled=enabled):
            assert model.image(images).dtype == (dtype if enabled else torch.float32)
            loss = model(images)
        return torch.cat([part.flatten() for part in torch.autograd.grad(loss * 64, list(model.parameters()))])

    exact = gradient(False)
    assert 0 < (gradient(True) - exact).norm() < 0.05 * exact.norm()


@pytest.mark.parametrize("fused", [False, True])
@forked()
def test_the_scaler_skips_a_step_that_overflowed(fused):
    weight = nn.Parameter(torch.ones(1, device="cuda"))
    optimizer, scaler = torch.optim.SGD([weight], lr=0.5, fused=fused), torch.amp.GradScaler(init_scale=2.0**16)
    history = []
    for _ in range(2):
        optimizer.zero_grad()
        scaler.scale(weight.half().float().sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        history.append((weight.item(), scaler.get_scale()))
    assert history == [(1.0, 2.0**15), (0.5, 2.0**15)]


@forked()
def test_half_precision_runs_where_the_cpu_has_only_float():
    values = torch.randn(1, 1, 4, 4, 4).half()
    with pytest.raises(NotImplementedError):
        nn.functional.avg_pool3d(values, 2)
    torch.testing.assert_close(
        nn.functional.avg_pool3d(values.cuda(), 2).cpu(), nn.functional.avg_pool3d(values.float(), 2).half()
    )


@forked()
def test_sparse_embeddings_train_as_on_the_cpu():
    def trained(kind, device, **options):
        torch.manual_seed(0)
        table = nn.Embedding(6, 3, sparse=True).to(device)
        optimizer = kind(table.parameters(), lr=0.1, **options)
        for rows in ([0, 2, 2], [5, 2], [1]):
            optimizer.zero_grad()
            for _ in range(2):
                table(torch.tensor(rows, device=device)).square().sum().backward()
            optimizer.step()
        return table.weight.cpu()

    for kind, options in (
        (torch.optim.SGD, {"momentum": 0.9}),
        (torch.optim.SparseAdam, {}),
        (torch.optim.Adagrad, {}),
    ):
        torch.testing.assert_close(trained(kind, "cuda", **options), trained(kind, "cpu", **options))


@forked()
def test_a_transformer_evaluates_padded_batches_as_nested_tensors():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    inputs, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        expected = encoder(inputs, src_key_padding_mask=padding)
        actual = encoder.cuda()(inputs.cuda(), src_key_padding_mask=padding.cuda())
    assert expected[1, 3:].eq(0).all()
    torch.testing.assert_close(actual.cpu(), expected)


@forked()
def test_products_of_narrow_floats_are_written_to_a_wide_output():
    left, right = torch.randn(2, 2, 3, 3, device="cuda").bfloat16()
    exact = left.float() @ right.float()
    out = torch.empty(0, device="cuda")
    assert torch.bmm(left, right, torch.float32, out=out) is out
    torch.testing.assert_close(out, exact)
    torch.testing.assert_close(torch.baddbmm(out, left, right, torch.float32, out=out), 2 * exact)
    out = torch.mm(left[0], right[0], torch.float32, out=torch.empty(3, 3, device="cuda"))
    torch.addmm(out, left[0], right[0], torch.float32, alpha=2, out=out)
    torch.testing.assert_close(out, 3 * exact[0])


@forked()
def test_batch_norm_takes_narrow_weights_with_wide_statistics():
    exact, mixed = nn.BatchNorm1d(3).cuda(), nn.BatchNorm1d(3).cuda()
    for parameter in mixed.parameters():
        parameter.data = parameter.data.bfloat16()
    inputs = torch.randn(8, 3, device="cuda").bfloat16()
    actual = outputs_and_gradients(mixed, [inputs], list(mixed.parameters()))
    expected = outputs_and_gradients(exact, [inputs], list(exact.parameters()))
    torch.testing.assert_close(actual, [it.bfloat16() for it in expected])
    torch.testing.assert_close(mixed.running_var, exact.running_var)
    with pytest.raises(RuntimeError, match="Expected running_mean to have type"):
        outputs_and_gradients(mixed, [torch.randn(2, 3, 4, device="cuda").bfloat16()])


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD])
@forked()
def test_a_fused_optimizer_takes_its_rate_from_a_tensor_on_the_cpu(kind):
    def stepped(rate):
        weight = torch.ones(3, device="cuda", requires_grad=True)
        weight.grad = torch.ones_like(weight)
        kind([weight], lr=rate, fused=True).step()
        return weight

    torch.testing.assert_close(stepped(torch.tensor([0.1])), stepped(0.1))
