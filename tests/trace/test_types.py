"""Programs that ask for the exact class of a size or a tensor."""

import abc
import functools
import sys
import typing

import pytest
import torch
from torch import nn

import metatrace
from metatrace._trace import state

WIDTHS = {int: 2, torch.Tensor: 3, nn.Parameter: 4, type: 5}


def pair(size):
    return (size, size) if type(size) is int else (1,)


class Asking(nn.Linear):
    def forward(self, x):
        return x.new_ones(WIDTHS.get(type(self.weight), 1), WIDTHS.get(type(self.weight.t()), 1))


def with_classes(x):
    class Meta(type):
        pass

    made, own = type("Made", (), {}), Meta("Own", (), {})
    answers = (
        type(made) is type,
        type(own) is Meta,
        isinstance(int, type),
        isinstance(made, Meta),
        issubclass(Meta, type),
    )
    return x.new_ones(
        [
            1 + answer
            for answer in (
                *answers,
                Meta.__base__ is int.__class__,
                made.__module__ == __name__,
                type[int].__args__ == (int,),
            )
        ]
    )


def with_type_as_a_value(x):
    class Abstract(abc.ABC, metaclass=type):  # noqa: B024, UP050
        pass

    rank = functools.singledispatch(lambda _: 1)
    rank.register(type, lambda _: 2)
    kind = type(int)
    answers = (
        type(x) is torch.Tensor,
        int.__class__ is type,
        kind is type,
        kind is int.__class__,
        typing.get_origin(type[int]) is type,
        type(Abstract) is abc.ABCMeta,
        type.__call__(int, "7") == 7,
        [*map(type, (x, x.size(0)))] == [torch.Tensor, int],
        torch.utils._pytree.tree_map(type, [x, x.size(0)]) == [torch.Tensor, int],
    )
    return x.new_ones(rank(int), rank(Abstract), rank(x), *(1 + answer for answer in answers))


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x.new_ones(pair(x.size(0))),
        lambda x: x.new_ones(WIDTHS.get(type(x), 1), WIDTHS.get(type(x.size(0) // 2), 1)),
        lambda x: x.new_ones(1 + (type(x.size(0) / 2) is float), 1 + (type(x.size(0) > 1) is bool)),
        lambda x: x.new_ones(WIDTHS.get(x.__class__, 1), WIDTHS.get(type(int), 1), 1 + (type(x) is x.__class__)),
        Asking(2, 2),
        with_classes,
        with_type_as_a_value,
    ],
)
def test_type_gives_eagers_class(program):
    graph = metatrace.trace(program, (x := torch.ones(7, 2),), dynamic_shapes=({0: "n"},))
    assert not graph.guards and "type" not in map(str, globals())
    assert graph.with_inputs({"x": x.shape}).values[graph.outputs[0]].sizes == program(x).shape


def test_type_gives_eagers_class_in_a_function_that_python_has_specialised():
    def program(x):
        return x.new_ones(sum(type(x.size(0)) is int for _ in range(100)))

    for _ in range(3):
        assert program(x := torch.ones(7)).shape == (100,)
        graph = metatrace.trace(program, (x,), dynamic_shapes=({0: "n"},))
        assert graph.values[graph.outputs[0]].sizes == (100,)


def test_type_gives_eagers_class_at_the_top_of_a_script():
    script = {"metatrace": metatrace}
    exec("with metatrace.fake():\n    kinds = type(metatrace.size('n', 3)), type\n", script)
    assert script["kinds"][0] is int and script["kinds"][1] is type and "type" not in map(str, script)


def test_a_script_keeps_its_own_variable_named_type():
    script = {"metatrace": metatrace, "nn": nn}
    exec("with metatrace.fake():\n    for type in nn.ReLU, nn.GELU:\n        layer = type()\n", script)
    assert isinstance(script["layer"], nn.GELU) and script["type"] is nn.GELU


def test_type_gives_eagers_class_in_a_block():
    with metatrace.fake():
        kinds = type(n := metatrace.size("n", 3)), type(torch.ones(n)), type(nn.Linear(n, 2).weight)
    assert kinds == (int, torch.Tensor, nn.Parameter) and "type" not in map(str, globals())


def test_type_gives_eagers_class_in_an_installed_library(tmp_path, monkeypatch):
    (tmp_path / "installed_helpers.py").write_text("def pair(n):\n    return (n, n) if type(n) is int else (1,)\n")
    (tmp_path / "installed_layers.py").write_text(
        "import torch\nfrom installed_helpers import pair\n"
        "class Square(torch.nn.Module):\n    def forward(self, x):\n        return x.new_ones(pair(x.size(0)))\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(state, "_LIBRARIES", (*state._LIBRARIES, str(tmp_path)))
    graph = metatrace.trace(__import__("installed_layers").Square(), (torch.ones(7),), dynamic_shapes=({0: "n"},))
    assert [str(size) for size in graph.values[graph.outputs[0]].sizes] == ["n", "n"]
    assert "type" not in map(str, vars(sys.modules["installed_helpers"]))
