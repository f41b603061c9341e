"""Questions about sizes that a trace's guards exclude, and the table of modules."""

import gc
import weakref

import pytest
import torch
from replay import results
from torch import nn

import metatrace

N = ({0: "n"},)


def windowed(x):
    return x.repeat(2) if x.size(0) >= 100 else x.repeat(3)


def test_other_sizes_are_traced_again():
    graph = metatrace.trace(windowed, (torch.ones(4),), dynamic_shapes=N)
    assert results(graph.with_inputs({"x": (200,)})) == ["float32[400]"]
    assert [row.peak_bytes for row in graph.sweep({"n": [10, 200]}).rows] == [4 * 40, 4 * 600]
    assert graph.diagnose({"x": (200,)})


@pytest.mark.parametrize("example", [4, 500])
@pytest.mark.parametrize("budget", [16 * 50, 12 * 5000 + 5])
def test_fit_goes_past_a_guard(example, budget):
    (point,) = metatrace.trace(windowed, (torch.ones(example),), dynamic_shapes=N).fit(budget).points
    assert point.sizes["n"] == max(n for n in range(1, 6000) if 4 * (n + len(windowed(torch.ones(n)))) <= budget)
    assert point.limit == "budget"


def test_fit_goes_past_a_size_that_the_program_fixes():
    graph = metatrace.trace(lambda x: torch.ones(len(x)), (torch.ones(4),), dynamic_shapes=N)
    report = graph.fit(8 * 12345)
    assert (report.points[0].sizes, report.points[0].limit, report.is_exhaustive) == ({"n": 12345}, "budget", True)


def test_a_frontier_goes_past_guards_on_both_sizes():
    def program(x):
        return x + 1 if x.size(0) < 4 and x.size(1) < 8 else x * 2

    report = metatrace.trace(program, (torch.ones(2, 2),), dynamic_shapes=({0: "b", 1: "t"},)).fit(8 * 96)
    assert all(point.sizes["t"] == 96 // point.sizes["b"] for point in report.points)
    assert report.points[-1].sizes["b"] == 96


def test_sizes_at_which_the_program_fails_stay_refused():
    table = nn.Embedding(100, 2)
    graph = metatrace.trace(lambda x: table(torch.arange(x.size(0))), (torch.ones(4),), dynamic_shapes=N)
    with pytest.raises(metatrace.ShapeError):
        graph.with_inputs({"x": (101,)})
    assert (graph.fit(10**9).points[0].sizes, graph.fit(10**9).points[0].limit) == ({"n": 100}, "guards")
    bounded = metatrace.trace(windowed, (torch.ones(4),), dynamic_shapes=({0: torch.export.Dim("n", max=150)},))
    assert bounded.fit(10**9).points[0].sizes == {"n": 150}


def test_a_program_that_has_changed_is_not_asked():
    model = nn.Linear(2, 3)
    graph = metatrace.trace(lambda x: model(x[: len(x)]), (torch.ones(4, 2),), dynamic_shapes=N)
    with torch.no_grad():
        assert results(graph.with_inputs({"x": (5, 2)})) == ["float32[5, 3]"]
    model = nn.Linear(2, 7)
    with pytest.raises(metatrace.ShapeError):
        graph.with_inputs({"x": (5, 2)})


def test_a_mask_stays_what_it_was_at_other_sizes():
    def program(mask):
        return torch.ones(len(mask) * (1 if mask.all() else 2))

    for mask, factor in ([1, 1], 1), ([0, 1], 2):
        graph = metatrace.trace(program, (torch.tensor(mask),), dynamic_shapes=N)
        assert results(graph.with_inputs({"mask": (9,)})) == [f"float32[{9 * factor}]"]


GROWING = {
    "positions of a mask": (lambda x: 1000 if (x.cumsum(0) - 1).max() >= 16 else 1, torch.ones),
    "sum of a mask": (lambda x: int(x.sum()), torch.ones),
    "positions": (lambda x: 1000 if x.max().item() >= 16 else 1, torch.arange),
}


@pytest.mark.parametrize("name", GROWING)
def test_a_branch_on_a_full_mask_or_on_positions_follows_their_size(name):
    width, make = GROWING[name]
    graph = metatrace.trace(lambda x: torch.zeros(x.size(0), width(x)), (make(4).long(),), dynamic_shapes=N)
    assert results(graph.with_inputs({"x": (100,)})) == [f"float32[100, {width(make(100).long())}]"]
    largest = max(n for n in range(1, 600) if 4 * n * width(make(n).long()) <= 10**6)
    assert 0.97 * largest <= graph.fit(10**6).points[0].sizes["n"] <= largest


def test_fit_finds_larger_sizes_that_take_less():
    def chunked(x):
        return x[:, None] * x[None] if x.size(0) <= 64 else x * 2

    assert metatrace.trace(chunked, (torch.ones(4),), dynamic_shapes=N).fit(10000).points[0].sizes == {"n": 1250}


def test_a_graph_that_was_traced_again_goes_back_to_the_first_example():
    graph = metatrace.trace(windowed, (torch.ones(4),), dynamic_shapes=N)
    assert results(graph.with_inputs({"x": (200,)}).with_inputs({"x": (4,)})) == ["float32[12]"]


def test_a_graph_without_guards_does_not_keep_its_model():
    model = nn.Linear(2, 3)
    graph, alive = metatrace.trace(model, (torch.ones(4, 2),), dynamic_shapes=N), weakref.ref(model)
    del model
    gc.collect()
    assert graph.guards == () and alive() is None


def network():
    return nn.ModuleDict({"<b>\x1b": nn.Linear(8, 16)}), nn.Sequential(nn.Linear(16, 4), nn.ReLU())


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.head = network()

    def forward(self, x):
        return self.head(self.first["<b>\x1b"](x))


def test_a_summary_has_formulas_for_each_module():
    table = metatrace.summary(Network(), torch.ones(2, 8))
    found = {
        row.path: (str(row.outputs), row.parameters, str(row.activation_bytes), str(row.flops)) for row in table.rows
    }
    assert found[""] == (
        "((batch, 4),)",
        8 * 16 + 16 + 16 * 4 + 4,
        f"{4 * (16 + 4 + 4)}*batch",
        f"{2 * (8 * 16 + 16 * 4)}*batch",
    )
    assert found["head.1"] == ("((batch, 4),)", 0, "16*batch", "0")
    assert [row.path for row in metatrace.summary(Network(), torch.ones(2, 8), depth=1).rows] == ["", "first", "head"]
    assert "head.0 (Linear)" in str(table) and "\x1b" not in str(table)
    assert "&lt;b&gt;" in table._repr_html_() and "<b>" not in table._repr_html_()


def test_a_summary_takes_what_fake_made():
    with metatrace.fake() as mode:
        model, x = Network().cuda(), torch.empty(metatrace.size("rows", 3), 8, device="cuda")
        inside = metatrace.summary(model, x)
        model(x)
    assert str(inside) == str(metatrace.summary(model, x)) and str(inside.rows[0].outputs) == "((rows, 4),)"
    assert str(inside.rows[0].flops) == str(mode.graph.memory().flops)
