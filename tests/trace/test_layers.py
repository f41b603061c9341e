"""The layers and losses of torch.nn, and the kernels behind them, with a symbolic batch."""

import pytest
import torch
import torch.nn.functional as F
from replay import check, rows
from torch import nn
from torch.nn.utils import rnn
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
IMAGE, SEQUENCE = (4, 6, 6), (5, 8)


def labels(x, *sizes):
    return torch.ones(x.size(0), *sizes, dtype=torch.long)


def ctc(x):
    return F.ctc_loss(x.log_softmax(-1).transpose(0, 1), labels(x, 2), 5 * labels(x), 2 * labels(x))


# The sizes of the input after the batch, a maker of the module, and how to call it if not with the input alone.
LAYERS = {
    "conv1d": (SEQUENCE, lambda: nn.Conv1d(5, 3, 3, padding="same")),
    "conv2d": (IMAGE, lambda: nn.Conv2d(4, 4, 3, stride=2, groups=2, padding=1, padding_mode="reflect")),
    "conv3d": ((1, *IMAGE), lambda: nn.Conv3d(1, 2, 2)),
    "transposed": (IMAGE, lambda: nn.ConvTranspose2d(4, 2, 3, stride=2)),
    "batch norm": (IMAGE, lambda: nn.BatchNorm2d(4)),
    "group norm": (IMAGE, lambda: nn.GroupNorm(2, 4)),
    "instance norm": (IMAGE, lambda: nn.InstanceNorm2d(4, affine=True)),
    "rms norm": (SEQUENCE, lambda: nn.RMSNorm(8)),
    "local response": (IMAGE, lambda: nn.LocalResponseNorm(2)),
    "max pool": (IMAGE, lambda: nn.MaxPool2d(3, 2, ceil_mode=True)),
    "max pool 1d": (SEQUENCE, lambda: nn.MaxPool1d(2)),
    "average pool": (IMAGE, lambda: nn.AvgPool2d(2)),
    "adaptive pool": (IMAGE, lambda: nn.Sequential(nn.AdaptiveMaxPool2d(4), nn.AdaptiveAvgPool2d(1))),
    "upsample": (IMAGE, lambda: nn.Upsample(scale_factor=1.5, mode="bilinear")),
    "shuffle": (IMAGE, lambda: nn.PixelShuffle(2)),
    "unfold": (IMAGE, lambda: nn.Sequential(nn.Unfold(2), nn.Fold(6, 2))),
    "activations": (SEQUENCE, lambda: nn.Sequential(nn.PReLU(), nn.GLU(), nn.Mish(), nn.Hardswish(), nn.LogSigmoid())),
    "bilinear": ((8,), lambda: nn.Bilinear(8, 8, 2), lambda module, x: module(x, x)),
    "lstm cell": ((8,), lambda: nn.LSTMCell(8, 3)),
    "gru cell": ((8,), lambda: nn.GRUCell(8, 3)),
    "attention": (SEQUENCE, lambda: nn.MultiheadAttention(8, 2, batch_first=True), lambda module, x: module(x, x, x)),
    "encoder": (SEQUENCE, lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)),
    "decoder": (SEQUENCE, lambda: nn.TransformerDecoderLayer(8, 2, 16, dropout=0.0), lambda module, x: module(x, x)),
    "cross entropy": ((8,), lambda: nn.CrossEntropyLoss(label_smoothing=0.1), lambda loss, x: loss(x, labels(x))),
    "binary entropy": ((8,), nn.BCEWithLogitsLoss, lambda loss, x: loss(x, torch.ones_like(x))),
    "huber": ((8,), nn.HuberLoss, lambda loss, x: loss(x, torch.ones_like(x))),
    "margin": ((8,), nn.MultiMarginLoss, lambda loss, x: loss(x, labels(x))),
    "label margin": ((8,), nn.MultiLabelMarginLoss, lambda loss, x: loss(x, labels(x, 8))),
    "ctc": (SEQUENCE, nn.Identity, lambda _, x: ctc(x)),
    "distances": (SEQUENCE, nn.Identity, lambda _, x: (torch.cdist(x, x + 1, p=1), F.pdist(x[0]))),
}


@pytest.mark.parametrize("has_backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_matches_eager_at_other_batches(name, has_backward):
    sizes, make, call = (*LAYERS[name], lambda module, x: module(x))[:3]
    module = make()

    def program(x):
        with torch.set_grad_enabled(has_backward):
            outputs = tree_leaves(call(module, x := x.detach().requires_grad_(has_backward)))
        if not has_backward:
            return outputs
        return torch.autograd.grad(sum(output.sin().sum() for output in outputs), [x, *module.parameters()])

    assert not check(program, rows(*sizes), module=module, tolerance=1e-3).missing_operators


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@torch.no_grad()
def test_a_recurrent_layer_takes_any_length(kind):
    assert not check(kind(8, 3, num_layers=2, bidirectional=True), rows(2, 8)).missing_operators


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
@pytest.mark.parametrize("is_packed", [False, True])
def test_a_recurrent_layer_has_gradients_at_any_length(kind, is_packed):
    module = kind(8, 3, num_layers=2, bidirectional=True)

    def program(x):
        output, state = module(rnn.pack_padded_sequence(x, 4 * labels(x), batch_first=True) if is_packed else x)
        return torch.autograd.grad(output.data.sum() * is_packed + state[0].square().sum(), list(module.parameters()))

    # The others take a packed batch as a plain integer.
    others = (4,) if is_packed and kind is not nn.LSTM else (1, 7)
    assert not check(program, rows(*SEQUENCE), module=module, others=others, tolerance=1e-4).missing_operators


def test_packing_and_unpacking():
    def program(x):
        data, batch_sizes = aten._pack_padded_sequence(x, 4 * labels(x), True)
        return data, batch_sizes, *aten._pad_packed_sequence(data, batch_sizes, True, 0.0, 5)

    assert not check(program, rows(*SEQUENCE)).missing_operators


@torch.no_grad()
def test_a_packed_sequence_goes_through_a_recurrent_layer():
    module = nn.LSTM(8, 3)

    def program(x):
        packed = rnn.pack_padded_sequence(x, 4 * labels(x), batch_first=True)
        return rnn.pad_packed_sequence(module(packed)[0], batch_first=True)[0]

    assert not check(program, rows(*SEQUENCE), module=module).missing_operators


@torch.no_grad()
def test_the_fused_kernels_of_a_transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 16)

    def program(x):
        attention = layer.self_attn
        projections = attention.in_proj_weight, attention.in_proj_bias, *attention.out_proj.parameters()
        rest = [p for part in (layer.norm1, layer.norm2, layer.linear1, layer.linear2) for p in part.parameters()]
        return (
            *aten._native_multi_head_attention(x, x, x, 8, 2, *projections),
            aten._transformer_encoder_layer_fwd(x, 8, 2, *projections, False, False, 1e-5, *rest),
        )

    assert not check(program, rows(*SEQUENCE), module=layer).missing_operators


def test_a_product_in_eight_bits():
    def program(x):
        a, b, scale = x.to(torch.float8_e4m3fn), torch.ones(32, 16).to(torch.float8_e4m3fn).t(), torch.ones(())
        return torch._scaled_mm(a, b, scale, scale, out_dtype=torch.bfloat16)

    assert not check(program, rows(16)).missing_operators
