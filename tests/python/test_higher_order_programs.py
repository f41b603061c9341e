"""Higher-order operators in programs that are read from memory, against real runs at other sizes."""

import json

import higher_order
import pytest
import torch
from programs import SEQUENCES, Function, sequence
from torch.nn.attention.flex_attention import flex_attention
from truth import Point, run_eagerly

import metatrace

metatrace.register_rule(higher_order.accumulate)(lambda x, total, parts, scale: None)


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "core"])
@pytest.mark.parametrize("name", higher_order.PROGRAMS)
def test_every_value_is_eagers(name, decompose, tmp_path):
    program = higher_order.export(name, decompose)
    graph = metatrace.from_torch(program)
    assert not graph.missing_operators
    graph.save(tmp_path / "graph.json")
    dump = json.loads(graph.to_json())
    assert json.loads(metatrace.load(tmp_path / "graph.json").to_json())["values"] == dump["values"]
    for sizes in SEQUENCES:
        truth = run_eagerly(program, (sequence(*sizes),))
        point = Point(dump, truth)
        assert point.holds("guards") and point.holds("facts")
        point.check(with_layout=point.holds("layout_guards"))
        Point(json.loads(graph.with_inputs({"x": (*sizes, 8)}).to_json()), truth).check(with_layout=True)


def test_flex_attention_with_its_default_mask_is_exact_once_decomposed():
    module = Function(lambda x: flex_attention(*[x.unflatten(2, (4, 2)).transpose(1, 2)] * 3))
    program = torch.export.export(module, (sequence(3, 7),)).run_decompositions()
    graph = metatrace.from_torch(program)
    assert not graph.missing_operators
    Point(json.loads(graph.to_json()), run_eagerly(program, (sequence(3, 7),))).check(with_layout=True)
