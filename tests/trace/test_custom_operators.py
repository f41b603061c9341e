"""An operator of the user's own takes its registered rule, else its fake kernel."""

import itertools

import pytest
import torch
from replay import check, results, rows

import metatrace

numbers = itertools.count()


def define(body, fake=None, mutates=()):
    op = torch.library.custom_op(f"trace_test::op{next(numbers)}", body, mutates_args=mutates)
    if fake:
        op.register_fake(fake)
    return op


def tile(x: torch.Tensor, times: int) -> torch.Tensor:
    return x.repeat(times, 1)


def fake_tile(x, times):
    return x.new_empty(x.size(0) * times, x.size(1))


def test_a_fake_kernel_gives_formulas_that_are_marked_as_recorded():
    op = define(tile, fake_tile)
    graph = check(lambda x: op(x, 3).t(), rows(6))
    assert results(graph) == ["float32[6, 3*n]"]
    assert graph.recorded == set(graph.nodes[0].outputs) and list(graph.missing_operators) == [graph.nodes[0].op]
    assert results(graph.with_inputs({"x": (5, 6)})) == ["float32[6, 15]"]


def test_a_rule_comes_before_the_fake_kernel():
    op = define(tile, lambda x, times: pytest.fail("the fake kernel ran"))

    @metatrace.register_rule(op)
    def rule(x, times):
        x.env.require(x.sizes[0] <= 100, "the kernel's limit")
        return x.new_empty((x.sizes[0] * times, x.sizes[1]))

    graph = check(lambda x: op(x, 3), rows(6))
    assert results(graph) == ["float32[3*n, 6]"] and not graph.recorded and not graph.missing_operators
    with pytest.raises(metatrace.ShapeError, match="limit"):
        graph.with_inputs({"x": (101, 6)})


def test_a_rule_may_be_registered_after_a_trace_was_saved(tmp_path):
    op = define(tile, fake_tile)
    metatrace.trace(op, (torch.ones(4, 6), 2), dynamic_shapes=({0: "n"}, None)).save(path := tmp_path / "graph.json")
    (name,) = metatrace.load(path).missing_operators
    space, stem, _ = name.split(".")

    @metatrace.register_rule(f"{space}::{stem}(Tensor x, SymInt times) -> Tensor")
    def rule(x, times):
        return x.new_empty((x.sizes[0] * times, x.sizes[1]))

    assert not metatrace.load(path).missing_operators
    assert results(metatrace.load(path)) == ["float32[2*n, 6]"]


def test_an_error_in_a_rule_reaches_the_caller():
    op = define(tile)
    metatrace.register_rule(op)(lambda x, times: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        metatrace.trace(op, (torch.ones(4, 6), 2))


def test_an_operator_with_neither_is_refused_with_its_line():
    op = define(tile)

    def program(x):
        return op(x, 2)

    with pytest.raises(metatrace.Unsupported, match="trace_test") as caught:
        metatrace.trace(program, rows(6)(4))
    assert f"{__file__}:{program.__code__.co_firstlineno + 1}:" in str(caught.value)


def test_a_size_that_depends_on_data():
    def positive(x: torch.Tensor) -> torch.Tensor:
        return x[x > 0]

    op = define(positive, lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))
    graph = check(lambda x: op(x).repeat(2), rows())
    assert results(graph) == ["float32[2*u0]"] and graph.symbols["u0"].depends_on_data


def test_an_operator_that_writes_to_its_argument():
    def double(x: torch.Tensor) -> None:
        x.mul_(2)

    op = define(double, mutates=["x"])

    def program(x):
        op(y := x + 1)
        return y

    check(program, rows())


def test_its_own_backward_is_traced():
    op = define(tile, fake_tile)
    op.register_autograd(lambda _, gradient: (gradient.unflatten(0, (2, -1)).sum(0), None))
    graph = check(lambda x: torch.autograd.grad(op(x.requires_grad_(), 2).square().sum(), x), rows(6))
    assert results(graph) == ["float32[n, 6]"]
