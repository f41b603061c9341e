"""Small programs that use views, mutation, data-dependent sizes and subgraphs, with sizes to run them at."""

import runpy
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

EXAMPLE = runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/tiny_transformer.py"))


class Function(nn.Module):
    def __init__(self, body, *layers):
        super().__init__()
        self.body, self.layers = body, nn.ModuleList(layers)

    def forward(self, x):
        return self.body(x, *self.layers)


def views(x):
    y = x.transpose(0, 1)
    return y.reshape(-1, 8), y.contiguous(), x[:, 1:-1:2] + 1, x[:, -3:, None].expand(-1, -1, 5, -1) * 2, y.flip(0)


def mutation(x, norm):
    y = norm(x.transpose(1, 2)).clone()
    y[:, 0].add_(1).mul_(x[..., 0])
    y[:, 2:4] = 0
    return y.transpose_(0, 1).relu_()


def masks(x, linear):
    keep = x[..., 0] > 0
    return linear(x[keep]) + x[keep], keep.nonzero(), x.masked_select(x > 0).unique()


def items(x):
    count = (x[..., 0] > 100).sum().item() + 1
    torch._check(count >= 1)
    return x.new_ones(count, 2), x * x.max().item(), x.new_zeros(torch.tensor([x.shape[1] + 1]).item())


def ragged(x):
    start = (x[0, 0, 0] > 100).long().item() + 1
    rest = x[:, start:]
    return rest.amax(1), rest.transpose(0, 1).contiguous()


def one_object(x):
    y = x + 1
    functional.dropout(y, 0.1, False).unsqueeze_(0)
    return y.transpose(0, -1) * 2


def branches(x, linear):
    y = torch.cond(x.sum() > 0, lambda t: linear(t), lambda t: t.cos(), (x,))
    return torch.cond(y.shape[1] > 4, lambda t: t[:, :2].clone(), lambda t: t.repeat(1, 2, 1), (y,))


def regions(x, linear):
    with torch.autocast("cpu", torch.bfloat16):
        y = linear(x)
        scores = y @ x.mT
        with torch.autocast("cpu", enabled=False):
            z = linear(x)
    with torch.no_grad():
        w = linear(z)
    return scores.softmax(-1), y + w


def pyramid(x, down, norm, up):
    y = functional.max_pool2d(norm(down(x)).relu(), 2, ceil_mode=True)
    scaled = functional.interpolate(y, scale_factor=1.3, mode="bilinear")
    return functional.pad(up(y), (1, 2, 0, 1), "replicate"), functional.adaptive_avg_pool2d(scaled, 1).flatten(1)


def vision():
    return Function(pyramid, nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 2, 2, 2))


def tokens(*sizes):
    return torch.zeros(sizes, dtype=torch.int64)


def sequence(*sizes):
    return torch.randn(*sizes, 8)


def image(batch, height, width):
    return torch.randn(batch, 3, height, width)


def channels_last(*sizes):
    return image(*sizes).contiguous(memory_format=torch.channels_last)


SEQUENCES = [(3, 7), (1, 9), (4, 12), (2, 6)]
IMAGES = [(3, 20, 28), (1, 33, 47), (2, 180, 21)]

# The first point is the example.
MODELS = {
    "transformer": (lambda: EXAMPLE["Transformer"](EXAMPLE["Config"](layers=2)), tokens, [*SEQUENCES, (5, 1)]),
    "views": (lambda: Function(views), sequence, SEQUENCES),
    "mutation": (lambda: Function(mutation, nn.BatchNorm1d(8)), sequence, SEQUENCES),
    "masks": (lambda: Function(masks, nn.Linear(8, 8)), sequence, SEQUENCES),
    "items": (lambda: Function(items), sequence, SEQUENCES),
    "ragged": (lambda: Function(ragged), sequence, SEQUENCES),
    "branches": (lambda: Function(branches, nn.Linear(8, 8)), sequence, [*SEQUENCES, (2, 3)]),
    "regions": (lambda: Function(regions, nn.Linear(8, 8)), sequence, SEQUENCES),
    "encoder": (lambda: Function(lambda x, f: f(x), nn.TransformerEncoderLayer(8, 2, 16)), sequence, SEQUENCES),
    "vision": (vision, image, IMAGES),
    "channels_last": (vision, channels_last, IMAGES),
}


def dynamic_dims(example):
    return [0, 1] if len(example) == 2 else [0, 2, 3]
