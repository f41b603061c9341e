"""FLOPs against arithmetic: two operations for each term of each sum in a product, a convolution or attention."""

import pytest
import torch
import torch.nn.functional as F
from formulas import at
from programs import Function
from torch import nn, ones
from torch._higher_order_ops import scan
from torch.export import Dim

import metatrace

N = 7


def flops_at(graph, n):
    return at(graph.memory().flops, n=n)


def traced_flops(program, sizes, requires_grad=False):
    """The input is traced with 3 rows before those sizes, and counted with N."""
    x = ones(3, *sizes, requires_grad=requires_grad)
    return flops_at(metatrace.trace(program, (x,), dynamic_shapes=({0: "n"},)), N)


def einsum(equation, *others):
    def program(x):
        with torch.backends.opt_einsum.flags(enabled=False):
            return torch.einsum(equation, x, *map(ones, others))

    return program


def trained(module):
    return lambda x: module(x).sum().backward()


# A program, its input's sizes after the first, and the terms of its sums.
PRODUCTS = {
    "linear": (lambda x: F.linear(x, ones(5, 8), ones(5)), (6, 8), N * 6 * 5 * 8),
    "broadcast": (lambda x: x[:, None] @ ones(4, 8, 3), (6, 8), N * 4 * 6 * 3 * 8),
    "vector on the right": (lambda x: x @ ones(8), (6, 8), N * 6 * 8),
    "vector on the left": (lambda x: ones(6) @ x, (6, 8), N * 8 * 6),
    "two vectors": (lambda x: x @ x, (), N),
    "addmv": (lambda x: torch.addmv(x[:, 0], x, ones(8)), (8,), N * 8),
    "baddbmm": (lambda x: torch.baddbmm(ones(6), x, x.mT), (6, 8), N * 6 * 6 * 8),
    "einsum": (einsum("b...k,kj,ji->b...i", (8, 3), (3, 4)), (5, 6, 8), N * 30 * (8 * 3 + 3 * 4)),
    "implicit einsum": (einsum("bij, jk", (8, 3)), (6, 8), N * 6 * 3 * 8),
    "outer": (einsum("bi,j->bij", (3,)), (6,), 0),
    "tensordot": (lambda x: torch.tensordot(x, ones(6, 8, 3)), (6, 8), N * 3 * 48),
    "tensordot to a number": (lambda x: torch.tensordot(x, x), (6,), N * 6),
    "inner": (lambda x: torch.inner(x, ones(5, 8)), (8,), N * 5 * 8),
    "bilinear": (lambda x: F.bilinear(x, x[:, :3], ones(5, 8, 3)), (8,), N * 5 * (8 * 3 + 3)),
    "chain": (lambda x: torch.linalg.multi_dot([x, ones(8, 9), ones(9, 2)]), (8,), 8 * 2 * 9 + N * 2 * 8),
    "power": (lambda x: torch.linalg.matrix_power(x, 5), (4, 4), 3 * N * 4**3),
    "distances by a product": (lambda x: torch.cdist(x, ones(30, 3)), (3,), N * 30 * (3 + 2)),
    "unbatched convolution": (lambda x: F.conv1d(x.t(), ones(4, 3, 2), padding="same"), (3,), 4 * N * 3 * 2),
    "attention": (
        lambda x: F.scaled_dot_product_attention(x, x[:, :2, 1:], x[:, :2, 1:, :3], enable_gqa=True),
        (4, 6, 8),
        N * 4 * 6 * 5 * (8 + 3),
    ),
}


@pytest.mark.parametrize("requires_grad", [False, True], ids=["whole", "in autograd's steps"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_products(name, requires_grad):
    program, sizes, terms = PRODUCTS[name]
    assert traced_flops(program, sizes, requires_grad) == 2 * terms


def test_a_recurrent_layer_applies_each_matrix_at_each_step():
    gru = nn.GRU(8, 5, 2, batch_first=True, bidirectional=True).requires_grad_(False)
    assert traced_flops(gru, (6, 8)) == 2 * N * 6 * 2 * 15 * ((8 + 5) + (10 + 5))


@pytest.mark.parametrize(
    ("module", "sizes", "terms"),
    [
        (nn.Linear(8, 5), (6, 8), N * 6 * 5 * 8),
        (nn.Conv2d(4, 6, 3, stride=2, groups=2), (4, 9, 8), N * 6 * (4 * 3) * 2 * 9),
        (nn.Conv1d(4, 4, 3, groups=4), (4, 9), N * 4 * 7 * 3),
        (nn.ConvTranspose2d(4, 6, 3, stride=2, groups=2), (4, 5, 6), N * 4 * (5 * 6) * 3 * 9),
    ],
)
def test_each_gradient_costs_what_the_forward_pass_does(module, sizes, terms):
    assert traced_flops(trained(module), sizes) == 2 * 2 * terms
    assert traced_flops(trained(module), sizes, requires_grad=True) == 3 * 2 * terms


def test_a_loop_costs_its_body_for_each_item():
    def program(x):
        return scan(lambda state, row: (state @ ones(4, 4) + row, row.sum()), x[:1] * 0, x)

    exported = torch.export.export(Function(program), (torch.randn(3, 4),), dynamic_shapes=({0: Dim.DYNAMIC},))
    assert flops_at(metatrace.from_torch(exported).with_inputs({"x": ("n", 4)}), 10) == 10 * 2 * 4 * 4


def test_a_count_that_data_decides_is_said_to_be_missing():
    report = metatrace.trace(torch.linalg.matrix_exp, (ones(4, 4),)).memory()
    assert any("matrix_exp" in line for line in report.not_counted)
