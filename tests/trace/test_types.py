"""Programs that ask for the exact class of a size or a tensor."""

import sys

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


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x.new_ones(pair(x.size(0))),
        lambda x: x.new_ones(WIDTHS.get(type(x), 1), WIDTHS.get(type(x.size(0) // 2), 1)),
        lambda x: x.new_ones(1 + (type(x.size(0) / 2) is float), 1 + (type(x.size(0) > 1) is bool)),
        lambda x: x.new_ones(WIDTHS.get(x.__class__, 1), WIDTHS.get(type(int), 1), 1 + (type(x) is x.__class__)),
        Asking(2, 2),
        with_classes,
    ],
)
def test_type_gives_eagers_class(program):
    graph = metatrace.trace(program, (x := torch.ones(7, 2),), dynamic_shapes=({0: "n"},))
    assert not graph.guards and "type" not in globals()
    assert graph.with_inputs({"x": x.shape}).values[graph.outputs[0]].sizes == program(x).shape


def test_type_gives_eagers_class_in_a_block():
    with metatrace.fake():
        kinds = type(n := metatrace.size("n", 3)), type(torch.ones(n)), type(nn.Linear(n, 2).weight)
    assert kinds == (int, torch.Tensor, nn.Parameter) and "type" not in globals()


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
    assert "type" not in vars(sys.modules["installed_helpers"])
