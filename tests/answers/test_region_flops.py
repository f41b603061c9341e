"""The FLOPs of PyTorch's loops, branches and mapped calls, against the products that a Python loop makes."""

import pytest
import torch
from formulas import at
from programs import Function
from torch._higher_order_ops import associative_scan, scan, while_loop
from torch._higher_order_ops.associative_scan import associative_scan_op, generic_associative_scan
from torch._higher_order_ops.map import map as map_rows
from torch.export import Dim

import metatrace

ONE_ROW = 2 * 4 * 4


def export(function):
    """The function takes `[n, 4]` and `[4, 4]`."""
    module = Function(lambda x: function(x, torch.ones(4, 4)))
    return torch.export.export(module, (torch.ones(9, 4),), dynamic_shapes=({0: Dim.DYNAMIC},))


def report_of(program, rows="n"):
    return metatrace.from_torch(program).with_inputs({"x": (rows, 4)}).memory()


def omits_iterations(report):
    return any("FLOPs of every iteration" in phrase for phrase in report.not_counted)


def iterations(start, goes_on, step, n):
    count = 0
    while goes_on(start, n):
        start, count = start + step, count + 1
    return count


COUNTERS = {
    "up_to_a_constant": (0, lambda i, n: i < 50, 1),
    "up_to_a_size": (2, lambda i, n: i <= n, 3),
    "down": (20, lambda i, n: i > n, -2),
    "two_limits": (0, lambda i, n: (i < n) & (i < 7), 1),
    "until_equal": (0, lambda i, n: i != n, 1),
}


@pytest.mark.parametrize("kind", [int, torch.tensor], ids=["integer", "tensor"])
@pytest.mark.parametrize("name", COUNTERS)
def test_a_while_loop_with_a_counter_costs_each_iteration(name, kind):
    start, goes_on, step = COUNTERS[name]

    def program(x, w):
        return while_loop(lambda i, y: goes_on(i, y.shape[0]), lambda i, y: (i + step, y @ w), (kind(start), x))[1]

    report = report_of(export(program))
    assert not report.flops_is_upper_bound and not omits_iterations(report)
    for n in (2, 5, 12, 33):
        assert at(report.flops, n=n) == iterations(start, goes_on, step, n) * n * ONE_ROW


def test_a_file_keeps_the_start_of_a_counter(tmp_path):
    program = export(lambda x, w: while_loop(lambda i, y: i < 50, lambda i, y: (i + 1, y @ w), (torch.tensor(8), x)))
    torch.export.save(program, tmp_path / "loop.pt2")
    metatrace.load(tmp_path / "loop.pt2").save(tmp_path / "loop.json")
    for name in ("loop.pt2", "loop.json"):
        assert metatrace.load(tmp_path / name, {"x": (3, 4)}).memory().flops == 42 * 3 * ONE_ROW


def test_the_condition_runs_once_more_than_the_body():
    def program(x, w):
        def goes_on(i, y):
            return i < (y @ w).new_full((), 5, dtype=torch.int64)

        return while_loop(goes_on, lambda i, y: (i + 1, y @ w @ w), (torch.tensor(0), x))[1]

    report = report_of(export(program))
    assert at(report.flops, n=3) == (6 + 5 * 2) * 3 * ONE_ROW and not report.flops_is_upper_bound


@pytest.mark.parametrize(
    "program",
    [
        lambda x, w: while_loop(lambda y: y.sum() < 99, lambda y: (y @ w,), (x,)),
        lambda x, w: while_loop(lambda i, y: i < 99, lambda i, y: (i * 2, y @ w), (torch.tensor(1), x)),
    ],
    ids=["data", "doubling"],
)
def test_a_count_that_is_not_followed_is_said_to_be_missing(program):
    assert omits_iterations(report_of(export(program)))


def test_nested_loops_multiply():
    def program(x, w):
        return map_rows(
            lambda row: scan(lambda state, item: (state @ w + item, item.sum()), row[None] * 0, x)[0], x + 1
        )

    assert at(report_of(export(program)).flops, n=10) == 10 * 10 * ONE_ROW


def test_a_size_that_data_gives_in_each_iteration_is_bounded():
    report = report_of(export(lambda x, w: map_rows(lambda row: (x[x[:, 0] > row[0]] @ w).sum(), x + 1)))
    assert (at(report.flops, n=10), report.flops_is_upper_bound) == (10 * 10 * ONE_ROW, True)


def test_a_branch_that_a_size_picks_costs_what_it_runs():
    report = report_of(export(lambda x, w: torch.cond(x.shape[0] > 5, lambda y: y @ w @ w, lambda y: y @ w, (x,))))
    assert [at(report.flops, n=n) for n in (5, 6)] == [5 * ONE_ROW, 2 * 6 * ONE_ROW]
    assert not report.flops_is_upper_bound


@pytest.mark.skipif(torch.__version__ < "2.14", reason="it takes a pointwise associative_scan only on a GPU")
def test_an_associative_scan_costs_each_pair_that_eager_combines():
    def pairs(n):
        counts = []
        generic_associative_scan(lambda a, b: counts.append(len(a)) or [a + b], [torch.ones(n, 4)], 0)
        return sum(counts)

    # The front end takes pointwise bodies only, so the product is put in afterwards.
    program = export(lambda x, w: associative_scan(lambda a, b: a * b, x[:, :, None] * w, 0))
    (node,) = program.graph.find_nodes(op="call_function", target=associative_scan_op)
    body = getattr(program.graph_module, node.args[0].target).graph
    body.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor)[0].target = torch.ops.aten.mm.default

    formula = report_of(program)
    assert formula.flops_is_upper_bound
    for n in (2, 3, 7, 8, 13, 100):
        fixed = report_of(program, n)
        assert (fixed.flops, fixed.flops_is_upper_bound) == (pairs(n) * 4 * ONE_ROW, False)
        assert fixed.flops <= at(formula.flops, n=n) <= 2 * n * 4 * ONE_ROW


MAPPED = {
    "one_operand": (lambda x, w: torch.vmap(torch.matmul, (0, None))(x, w), 5 * 3),
    "second_dimension": (lambda x, w: torch.vmap(torch.matmul, (1, None))(x, w) @ w, 2 * 5 * 3),
    "nested": (lambda x, w: torch.vmap(torch.vmap(torch.matmul, (0, None)), (0, None))(x[:, :, None], w), 5 * 3),
    "partly_shared": (lambda x, w: torch.vmap(lambda y, v: y.relu() @ (v @ v), (0, None))(x, w), 5 * 3 + 4),
}


class Pair(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, w):
        return self.function(x, w)


@pytest.mark.parametrize("name", MAPPED)
def test_a_mapped_call_costs_the_whole_batch(name, tmp_path):
    function, rows = MAPPED[name]
    program = torch.export.export(Pair(function), (torch.ones(5, 3, 4), torch.ones(4, 4)))
    torch.export.save(program, tmp_path / "mapped.pt2")
    graphs = metatrace.from_torch(program), metatrace.load(tmp_path / "mapped.pt2")
    for graph in (*graphs, metatrace.from_torch(program.run_decompositions())):
        assert graph.memory().flops == rows * ONE_ROW
