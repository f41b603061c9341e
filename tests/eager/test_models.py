"""Whole programs: export, dump, and compare every value with a real run at other sizes."""

import functools
import runpy
import tempfile
from collections import namedtuple
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional
from truth import Point, run_eagerly

EXAMPLE = runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/tiny_transformer.py"))
FOLDER = tempfile.TemporaryDirectory()  # noqa: SIM115 - it lasts until the run ends


class Function(nn.Module):
    def __init__(self, body, *layers):
        super().__init__()
        self.body, self.layers = body, nn.ModuleList(layers)

    def forward(self, x):
        return self.body(x, *self.layers)


def views(x):
    y = x.transpose(0, 1)
    return y.reshape(-1, 8), y.contiguous(), x[:, 1:-1:2] + 1, x[:, -3:, None].expand(-1, -1, 5, -1) * 2, y.flip(0)


def mutation(x, norm):
    y = norm(x.transpose(1, 2)).clone()
    y[:, 0].add_(1).mul_(x[..., 0])
    y[:, 2:4] = 0
    return y.transpose_(0, 1).relu_()


def masks(x, linear):
    keep = x[..., 0] > 0
    return linear(x[keep]) + x[keep], keep.nonzero(), x.masked_select(x > 0).unique()


def items(x):
    count = (x[..., 0] > 100).sum().item() + 1
    torch._check(count >= 1)
    return x.new_ones(count, 2), x * x.max().item(), x.new_zeros(torch.tensor([x.shape[1] + 1]).item())


def ragged(x):
    start = (x[0, 0, 0] > 100).long().item() + 1
    rest = x[:, start:]
    return rest.amax(1), rest.transpose(0, 1).contiguous()


def one_object(x):
    y = x + 1
    functional.dropout(y, 0.1, False).unsqueeze_(0)
    return y.transpose(0, -1) * 2


def branches(x, linear):
    y = torch.cond(x.sum() > 0, lambda t: linear(t), lambda t: t.cos(), (x,))
    return torch.cond(y.shape[1] > 4, lambda t: t[:, :2].clone(), lambda t: t.repeat(1, 2, 1), (y,))


def regions(x, linear):
    with torch.autocast("cpu", torch.bfloat16):
        y = linear(x)
        scores = y @ x.mT
        with torch.autocast("cpu", enabled=False):
            z = linear(x)
    with torch.no_grad():
        w = linear(z)
    return scores.softmax(-1), y + w


def pyramid(x, down, norm, up):
    y = functional.max_pool2d(norm(down(x)).relu(), 2, ceil_mode=True)
    scaled = functional.interpolate(y, scale_factor=1.3, mode="bilinear")
    return functional.pad(up(y), (1, 2, 0, 1), "replicate"), functional.adaptive_avg_pool2d(scaled, 1).flatten(1)


def vision():
    return Function(pyramid, nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 2, 2, 2))


def tokens(*sizes):
    return torch.zeros(sizes, dtype=torch.int64)


def sequence(*sizes):
    return torch.randn(*sizes, 8)


def image(batch, height, width):
    return torch.randn(batch, 3, height, width)


def channels_last(*sizes):
    return image(*sizes).contiguous(memory_format=torch.channels_last)


SEQUENCES = [(3, 7), (1, 9), (4, 12), (2, 6)]
IMAGES = [(3, 20, 28), (1, 33, 47), (2, 180, 21)]

# The first point is the example.
MODELS = {
    "transformer": (lambda: EXAMPLE["Transformer"](EXAMPLE["Config"](layers=2)), tokens, [*SEQUENCES, (5, 1)]),
    "views": (lambda: Function(views), sequence, SEQUENCES),
    "mutation": (lambda: Function(mutation, nn.BatchNorm1d(8)), sequence, SEQUENCES),
    "masks": (lambda: Function(masks, nn.Linear(8, 8)), sequence, SEQUENCES),
    "items": (lambda: Function(items), sequence, SEQUENCES),
    "ragged": (lambda: Function(ragged), sequence, SEQUENCES),
    "branches": (lambda: Function(branches, nn.Linear(8, 8)), sequence, [*SEQUENCES, (2, 3)]),
    "regions": (lambda: Function(regions, nn.Linear(8, 8)), sequence, SEQUENCES),
    "encoder": (lambda: Function(lambda x, f: f(x), nn.TransformerEncoderLayer(8, 2, 16)), sequence, SEQUENCES),
    "vision": (vision, image, IMAGES),
    "channels_last": (vision, channels_last, IMAGES),
}


def save(module, arguments, name, dynamic_shapes=None, decompose=False):
    program = torch.export.export(module, arguments, dynamic_shapes=dynamic_shapes)
    path = Path(FOLDER.name, f"{name}.pt2")
    torch.export.save(program.run_decompositions() if decompose else program, path)
    return path


@functools.cache
def prepare(name, decompose):
    make, make_input, (example, *points) = MODELS[name]
    torch.manual_seed(0)
    dynamic = dict.fromkeys([0, 1] if len(example) == 2 else [0, 2, 3], Dim.DYNAMIC)
    path = save(make().eval(), (make_input(*example),), f"{name}{decompose}", (dynamic,), decompose)
    program = torch.export.load(path)
    return path, [run_eagerly(program, (make_input(*point),)) for point in points]


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "core"])
@pytest.mark.parametrize("name", MODELS)
def test_every_value_is_eagers(cli, name, decompose):
    path, runs = prepare(name, decompose)
    symbolic = cli.dump(path)
    assert not symbolic["warnings"]
    (given,) = symbolic["inputs"]
    layouts_checked = 0
    for truth in runs:
        point = Point(symbolic, truth)
        assert point.holds("guards") and point.holds("facts")
        point.check(with_layout=point.holds("layout_guards"))
        layouts_checked += point.holds("layout_guards")

        fixed = cli.dump(path, f"--input={given}={','.join(map(str, truth[given]['sizes']))}")
        assert all(symbol.startswith("u") for symbol in fixed["symbols"])
        Point(fixed, truth).check(with_layout=True)
    assert layouts_checked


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
