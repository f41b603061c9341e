"""Whole programs: export, dump, and compare every value with a real run at other sizes."""

import functools
from collections import namedtuple

import pytest
import torch
from exported import check_every_value, runs_of, save
from programs import MODELS, Function, dynamic_dims, one_object, sequence
from torch import nn
from torch.export import Dim
from truth import Point, run_eagerly


@functools.cache
def prepare(name, decompose):
    make, make_input, (example, *points) = MODELS[name]
    torch.manual_seed(0)
    dynamic = dict.fromkeys(dynamic_dims(example), Dim.DYNAMIC)
    path = save(make().eval(), (make_input(*example),), f"{name}{decompose}", (dynamic,), decompose)
    return path, runs_of(path, [(make_input(*point),) for point in points])


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "core"])
@pytest.mark.parametrize("name", MODELS)
def test_every_value_is_eagers(cli, name, decompose):
    assert not check_every_value(cli, *prepare(name, decompose))["warnings"]


def test_a_change_in_place_reaches_every_name_of_the_tensor(cli):
    path = save(Function(one_object), (sequence(3, 7),), "one_object")
    dump, truth = cli.dump(path), run_eagerly(torch.export.load(path), (sequence(3, 7),))
    Point(dump, truth).check(with_layout=True)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("front", torch.zeros(12)[:4])
        self.register_buffer("steps", torch.zeros(1))
        self.frozen = nn.Linear(4, 4)

    def forward(self, x):
        self.steps.add_(1)
        with torch.no_grad():
            x = self.frozen(x)
        return x + self.front, x.long() * 0x9E3779B97F4A7C15


def test_outputs_say_what_they_update(cli):
    dump = cli.dump(save(Stateful(), (torch.zeros(3, 4),), "stateful_core", decompose=True))
    assert [tuple(role.values()) for role in dump["output_roles"]][:2] == [
        ("buffer_mutation", "steps"),
        ("user_output", ""),
    ]


def test_a_module_inside_a_region_and_an_integer_beyond_64_bits(cli):
    dump = cli.dump(save(Stateful(), (torch.zeros(3, 4),), "stateful"), "--module=frozen")
    assert [node["op"] for node in dump["nodes"]] == ["higher_order.wrap_with_set_grad_enabled"]
    assert dump["missing_operators"] == {"aten.mul.Tensor": 1}


def test_a_strided_example_keeps_its_layout_until_sizes_are_fixed(cli):
    example = torch.zeros(5, 9)[:, :6]
    path = save(Function(lambda x: x[1:]), (example,), "strided", ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},))
    assert cli.dump(path, "--input=x=n,m")["values"]["x"]["tensor"]["strides"][0] not in ("m", 6)
    fixed = cli.dump(path, "--input=x=4,7")
    assert fixed["values"]["x"]["tensor"]["strides"] == [7, 1]
    assert any("had gaps" in warning for warning in fixed["warnings"])


Pair = namedtuple("Pair", "left right")
torch.utils._pytree._register_namedtuple(Pair, serialized_type_name="tests.Pair")


class Nested(nn.Module):
    def forward(self, table, pair, *rest):
        tensors = [table["b"][1], pair.right, rest[1]]
        return [x * 2 if x.shape[0] % (index + 3) == 1 else x for index, x in enumerate(tensors)]


def test_guards_reach_inputs_inside_containers(cli):
    a, b, c, left, right, first, second = (torch.zeros(size) for size in (2, 2, 7, 2, 9, 2, 11))
    shapes = torch.export.ShapesCollection()
    for tensor in c, right, second:
        shapes[tensor] = {0: Dim.DYNAMIC}
    path = save(Nested(), ({"a": a, "b": [b, c]}, Pair(left, right), first, second), "nested", shapes)
    dump = cli.dump(path, "--input=table_b_1=c", "--input=pair_right=r", "--input=rest_1=s")
    assert (sorted(dump["guards"]), dump["warnings"]) == (["c % 3 == 1", "r % 4 == 1", "s % 5 == 1"], [])
    assert "the guard" in cli.run("check", path, "--input=pair_right=10", status=1).stderr


class Derived(nn.Module):
    def forward(self, mask, past, count):
        return torch.cat([past, past[:1]]) * mask, past.new_zeros(count)


def test_sizes_that_are_formulas_follow_each_other(cli):
    past = Dim("past", max=99)
    path = save(Derived(), (torch.zeros(6), torch.zeros(5), 3), "derived", ({0: past + 1}, {0: past}, Dim.DYNAMIC))
    values = cli.dump(path, "--input=mask=total", "--input=count=4")["values"]
    assert values["past"]["tensor"]["sizes"] == ["total - 1"]
    assert values["new_zeros"]["tensor"]["sizes"] == [4]
    assert "the other sizes make it 8" in cli.run("dump", path, "--input=mask=9", "--input=past=7", status=1).stderr
    assert "cannot be 101" in cli.run("dump", path, "--input=mask=101", status=1).stderr


@torch.library.custom_op("metatrace_test::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x[: x.shape[0] // 2].clone()


halve.register_fake(lambda x: x.new_empty(x.shape[0] // 2, *x.shape[1:]))


def test_an_operator_without_a_rule_is_taken_from_the_record(cli):
    path = save(Function(lambda x: halve(x[x[:, 0] > 0]).t()), (torch.randn(8, 3),), "custom", ({0: Dim.DYNAMIC},))
    done = cli.run("dump", path)
    assert "metatrace_test.halve.default (1 node)" in done.stderr
    dump = cli.dump(path)
    assert dump["missing_operators"] == {"metatrace_test.halve.default": 1}
    assert dump["values"]["halve"]["recorded"] is True
    (count, _) = dump["values"]["index"]["tensor"]["sizes"]
    assert dump["values"]["t"] == {"tensor": dump["values"]["t"]["tensor"] | {"sizes": [3, f"{count} // 2"]}}
