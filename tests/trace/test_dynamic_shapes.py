"""The ways to say which sizes are symbolic."""

import pytest
import torch
from replay import results
from torch.export import Dim

import metatrace


def both(x, y):
    return x, y


def trace(dynamic_shapes):
    return metatrace.trace(both, (torch.ones(4, 6),), {"y": torch.ones(8)}, dynamic_shapes=dynamic_shapes)


@pytest.mark.parametrize(
    ("dynamic_shapes", "x", "y"),
    [
        (None, "4, 6", "8"),
        (({0: "n"}, None), "n, 6", "8"),
        ([("n", None), ["m"]], "n, 6", "m"),
        ({"y": {-1: "m"}}, "4, 6", "m"),
        ({"x": {0: "n", 1: 6}, "y": {0: "2*n"}}, "n, 6", "2*n"),
        ({"x": {0: "m - 4"}, "y": {0: "m"}}, "m - 4, 6", "m"),
        (({0: "n"}, {0: "24 // (n - 1)"}), "n, 6", "24 // (n - 1)"),
        (({0: Dim("n")}, {0: 2 * Dim("n")}), "n, 6", "2*n"),
        ((None, {0: 2 * Dim("n") + 2}), "4, 6", "2*n + 2"),
        (({0: Dim.AUTO, 1: Dim.STATIC}, {0: Dim.DYNAMIC}), "x_size0, 6", "y_size0"),
    ],
    ids=str,
)
def test_forms(dynamic_shapes, x, y):
    assert results(trace(dynamic_shapes)) == [f"float32[{x}]", f"float32[{y}]"]


def test_a_collection_of_shapes():
    x, shapes = torch.ones(4, 6), torch.export.ShapesCollection()
    shapes[x] = {1: Dim("width")}
    assert results(metatrace.trace(torch.t, (x,), dynamic_shapes=shapes)) == ["float32[width, 4]"]


def test_a_dim_gives_its_range():
    symbol = trace(({0: Dim("n", min=3, max=9)}, None)).symbols["n"]
    assert (symbol.min, symbol.max) == (3, 9)


def test_an_integer_argument_may_be_symbolic():
    graph = metatrace.trace(lambda x, k: x.repeat(k), (torch.ones(3), 5), dynamic_shapes=(None, "k"))
    assert results(graph) == ["float32[3*k]"]


def test_sizes_that_are_equal_in_the_example_stay_apart():
    graph = metatrace.trace(torch.t, (torch.ones(4, 4),), dynamic_shapes=({0: "n", 1: "m"},))
    assert results(graph) == ["float32[m, n]"] and not graph.guards


def test_a_size_that_python_takes_as_an_int_is_fixed_by_a_guard():
    graph = metatrace.trace(lambda x: [x[i] for i in range(len(x))], (torch.ones(3),), dynamic_shapes=({0: "n"},))
    assert [str(guard) for guard in graph.guards] == ["n == 3"]


@pytest.mark.parametrize(
    ("dynamic_shapes", "message"),
    [
        (({0: "n"},), "one entry for each"),
        ({"z": {0: "n"}}, "'z'"),
        (({2: "n"}, None), "2 dimensions"),
        (({0: 5}, None), "dimension 0 of x is 4"),
        (({0: 1.5}, None), "a name, a Dim"),
        (({0: "n"}, {0: "n"}), "dimension 0 of y"),
        (({0: Dim("n", max=3)}, None), "dimension 0 of x"),
        (({0: "two words"}, None), "two words"),
        (({0: "a // b"}, None), "no size is named a or b"),
        (({0: ""}, None), "dimension 0 of x"),
        ("batch", "one entry for each"),
    ],
    ids=str,
)
def test_a_mistake_is_named(dynamic_shapes, message):
    with pytest.raises(metatrace.InputError, match=message):
        trace(dynamic_shapes)


def test_a_bare_tensor_is_not_taken_for_the_arguments():
    with pytest.raises(TypeError, match="tuple"):
        metatrace.trace(torch.relu, torch.ones(1, 3))
