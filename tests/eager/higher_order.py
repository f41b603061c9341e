"""Small programs that export to higher-order operators. Each takes a tensor of `[batch, seq, 8]`."""

import functools

import pytest
import torch
from programs import SEQUENCES, Function, sequence
from torch import nn
from torch._higher_order_ops import associative_scan, hints_wrapper, scan, while_loop
from torch._higher_order_ops.map import map as map_rows
from torch.export import Dim
from torch.nn.attention.flex_attention import BlockMask, flex_attention


def until_large(x, linear):
    """Data ends the loop. Its carried integer changes, and its tensor keeps its sizes."""
    count, y = while_loop(lambda i, y: y.sum() < 99, lambda i, y: (i + 1, linear(y).abs() + y.abs() + 1), (0, x))
    return y * count


def counted(x):
    """A size ends the loop, and a short input skips it. The body does not keep the layout that it is given."""
    _, y = while_loop(
        lambda i, y: i < y.shape[1] - 6,
        lambda i, y: (i + 1, y + y[y[..., 0] > 0].sum()),
        (torch.tensor(0), x.transpose(0, 1).contiguous().transpose(0, 1)),
    )
    return y.flatten()


def recurrent(x, cell):
    def step(state, item):
        state = cell(torch.cat([state, item], 1)).tanh()
        return state, (state.t() * 2, item.sum())

    state, (states, sums) = scan(step, x.new_zeros(x.shape[0], 8), x, dim=1, reverse=True)
    return state, states, sums


def mapped(x, linear):
    return map_rows(lambda row, first: (linear(row).t(), row[row > 0].sum() + first), x, x[0, 0].clone())


def nested(x):
    def row(items):
        def step(total, item):
            total = total + torch.cond(item.sum() > 0, torch.sin, torch.cos, (item,))
            return total, total[:2].clone()

        return scan(step, items.new_zeros(8), items)

    return map_rows(row, x)


def prefixes(x):
    return associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (x.sigmoid(), x), 1)


@torch.library.custom_op("metatrace_test::accumulate", mutates_args=("total", "parts"))
def accumulate(x: torch.Tensor, total: torch.Tensor, parts: list[torch.Tensor], scale: float = 2.0) -> None:
    total.add_(x.sum() * scale)
    for part in parts:
        part.add_(1)


def mutating(x):
    total, other = x.transpose(0, 1) + 1, x * 2
    accumulate(x, total, [other[:, 1:], (x * 3)[0].t()])
    return total, other


def effectful(x):
    torch.ops.aten._print("step")
    return x + 1


def attending(x, bias):
    query = x.unflatten(2, (4, 2)).transpose(1, 2)
    key = query[:, :2, 1:].contiguous()
    value = key.repeat(1, 1, 1, 3)
    weight = bias.weight.sum()
    blocks = x.new_ones(1, 1, 1, dtype=torch.int32)
    mask = BlockMask.from_kv_blocks(
        blocks,
        blocks[None] - 1,
        compute_q_blocks=False,
        BLOCK_SIZE=1 << 20,
        mask_mod=lambda b, h, q, k: q >= k,
        seq_lengths=(query.shape[2], key.shape[2]),
    )
    return flex_attention(query, key, value, lambda s, b, h, q, k: s + weight * h, mask, enable_gqa=True)


@torch.compiler.nested_compile_region
def region(x, weight):
    return (x @ weight).transpose(0, 1) * 2


def repeated(x, linear):
    return region(region(x, linear.weight), linear.weight)


def hinted(x):
    return hints_wrapper(lambda y: (y + 1).transpose(0, 1), (x,), {}, hints={"outer": True})


PROGRAMS = {
    "hinted": lambda: Function(hinted),
    "until_large": lambda: Function(until_large, nn.Linear(8, 8)),
    "counted": lambda: Function(counted),
    "recurrent": lambda: Function(recurrent, nn.Linear(16, 8)),
    "mapped": lambda: Function(mapped, nn.Linear(8, 5)),
    "nested": lambda: Function(nested),
    "prefixes": lambda: Function(prefixes),
    "mutating": lambda: Function(mutating),
    "effectful": lambda: Function(effectful),
    "attending": lambda: Function(attending, nn.LayerNorm(4)),
    "repeated": lambda: Function(repeated, nn.Linear(8, 8)),
}


@functools.cache
def export(name, decompose):
    if name == "prefixes" and torch.__version__ < "2.14":
        pytest.skip("this PyTorch takes a pointwise associative_scan only on a GPU")
    if decompose:
        return export(name, False).run_decompositions()
    torch.manual_seed(0)
    module = PROGRAMS[name]().eval().requires_grad_(False)
    return torch.export.export(module, (sequence(*SEQUENCES[0]),), dynamic_shapes=({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},))
