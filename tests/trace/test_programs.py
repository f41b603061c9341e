"""What programs do with tensors, a few lines at a time."""

import collections
import dataclasses
import inspect

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from replay import check, results, rows
from torch import nn

import metatrace


def assign(x):
    y = torch.zeros(x.size(0), 8)
    y[:, 1:7] = x
    y[0, 0] = 5
    y[y > 1] = 0
    y[torch.arange(x.size(0)), 7] += 1
    return y


def write_through_views(x):
    y = x.clone()
    y.t()[2].mul_(2)
    y.view(-1, 2, 3)[:, 0].zero_()
    return y


def change_metadata(x):
    y = x.clone().t_().unsqueeze_(0)
    return y, y.shape[2], y.squeeze_(0).transpose_(0, 1)


def swap_data(x):
    y = x.clone()
    y.data = torch.cat([x, x])
    y.data.add_(1)
    return y


def scaled(x):
    return x / x.size(0) ** 0.5 + x.shape[0] / 2 + max(x.size(1), 2)


PROGRAMS = {
    "assign": assign,
    "write through views": write_through_views,
    "change metadata": change_metadata,
    "swap data": swap_data,
    "write to the input": lambda x: x.add_(1).relu_(),
    "out": lambda x: torch.add(x, 1, out=torch.empty_like(x)),
    "out, resized": lambda x: torch.mm(x, x.t(), out=torch.empty(0)),
    "arithmetic on sizes": scaled,
    "sizes as results": lambda x: (x.numel(), x.shape[0] // 2, x.shape[1], None),
    "size in a tensor": lambda x: x * torch.tensor([x.size(0)]),
    "literal": lambda x: x + torch.tensor([1.0, 2, 3, 4, 5, 6]) + x.new_tensor(2),
    "list index": lambda x: x[:, [0, 2]],
    "factories": lambda x: torch.ones(x.size(0), x.size(0)).triu(1) + torch.eye(x.size(0)) + x.new_full((1,), 2),
    "reshape of a transpose": lambda x: x.t().reshape(-1),
    "contiguous": lambda x: x.t().contiguous().view(-1),
    "split": lambda x: x.split([2, 4], dim=1) + x.chunk(3, dim=1) + x.unbind(1),
    "einsum": lambda x: torch.einsum("ik,jk->ij", x, x),
    "pad": lambda x: F.pad(x, (1, 0, 0, x.size(0))),
    "interpolate": lambda x: F.interpolate(x[None, None], scale_factor=2),
    "repeat": lambda x: (x.repeat(2, 1), x.repeat_interleave(2, dim=0), x.expand(3, -1, -1)),
    "casts": lambda x: (x.half(), x.to(torch.int64), x.type(torch.float64), x.type_as(x > 0), x.cpu()),
    "promotion": lambda x: (x.to(torch.promote_types(torch.int8, torch.uint8)), x.to(torch.result_type(x.int(), 1j))),
    "castable": lambda x: x.to(torch.result_type(x.half(), x)) if torch.can_cast(x.dtype, torch.half) else x.t(),
    "as a plain tensor": lambda x: x.as_subclass(torch.Tensor) * 2,
    "mask": lambda x: x[x > 0].sum(),
    "nonzero": lambda x: x.nonzero()[:, 0] * 2,
    "item as a size": lambda x: torch.zeros((x > 0).sum().item()),
    "sort": lambda x: (*x.sort(0), *x.topk(2), *x.max(1)),
    "complex": lambda x: torch.view_as_real(torch.view_as_complex(x.view(-1, 3, 2)).conj() * 2),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_graph_computes_what_the_program_does(name):
    graph = check(PROGRAMS[name], rows(6))
    assert not graph.missing_operators


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_a_context_may_be_outside_the_trace_or_inside(context):
    model = nn.Sequential(nn.Linear(6, 3), nn.LayerNorm(3), nn.Flatten(0))
    with context():
        outside = check(model, rows(6))
    inside = check(context()(model.forward), rows(6), module=model)
    for graph in (outside, inside):
        assert results(graph) == ["float32[3*n]"]


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_another_default_dtype(dtype):
    def program(x):
        return x / 2, x * 0.5, x.sin(), torch.ones(x.size(0)), torch.tensor(1.5), x + 1, torch.arange(0.0, x.size(0))

    torch.set_default_dtype(dtype)
    try:
        check(program, rows(dtype=torch.int32))
    finally:
        torch.set_default_dtype(torch.float32)


def test_arguments_and_results_may_be_nested():
    Pair = collections.namedtuple("Pair", "left right")

    def program(batch, scale):
        left, right = batch["pair"]
        return {"sum": [left + batch["rest"][0]], "pair": Pair(right * scale, None)}

    def inputs(n):
        return {"pair": Pair(torch.randn(n), torch.randn(2, n)), "rest": [torch.randn(n)]}, 3

    graph = check(program, inputs, ({"pair": ({0: "n"}, {1: "n"}), "rest": [{0: "n"}]}, None))
    assert graph.inputs == ("batch_pair_0", "batch_pair_1", "batch_rest_0")


def test_an_object_is_traced_through_its_attributes():
    @dataclasses.dataclass
    class Batch:
        x: torch.Tensor
        name: str

    batch = Batch(x := torch.ones(4, 2), "first")
    graph = metatrace.trace(lambda batch: Batch(batch.x.t(), "second"), (batch,), dynamic_shapes=({"x": {0: "n"}},))
    assert results(graph) == ["float32[2, n]"]
    assert batch.x is x


def test_inputs_that_share_a_storage_do_so_in_the_graph():
    whole = torch.ones(4, 6)
    graph = metatrace.trace(lambda a, b, c: (a, b, c), (whole[1:], whole.t(), whole.clone()))
    a, b, c = (graph.values[name] for name in graph.inputs)
    assert a.storage == b.storage != c.storage
    assert (a.offset, b.strides) == (6, (1, 6))


def test_a_branch_on_a_size_is_a_guard_with_its_line():
    def program(x):
        return x[:2] if x.size(0) > 3 else x

    graph = check(program, rows(), others=(4, 9))
    assert [graph.guards[0].evaluate(n=n) for n in (3, 4)] == [False, True]
    assert graph.guard_origins[0].reason.startswith(f"{__file__}:{inspect.getsourcelines(program)[1] + 1}:")


DATA_BRANCHES = [
    lambda x: 1 if x.sum() > 0 else 2,
    lambda x: 1 if x.max().item() > 0.5 else 2,
    lambda x: 1 if x.nonzero().size(0) > 2 else 2,
    lambda x: list(range(x.argmax())),
    lambda x: float(x[0]),
    lambda x: 1 if torch.equal(x, x + 1) else 2,
    lambda x: 1 if torch.allclose(x, x + 1) else 2,
    lambda x: x.numpy(),
    lambda x: 1 if torch.randint(2, ()) else 2,
    lambda x: 1 if torch.rand(4).max() < 0.5 else 2,
    lambda x: 1 if torch.empty(4).long().any() else 2,
]


@pytest.mark.parametrize("program", DATA_BRANCHES)
def test_a_branch_on_data_is_refused_with_its_line(program):
    with pytest.raises(metatrace.Unsupported, match="data") as caught:
        metatrace.trace(program, (torch.ones(4),), dynamic_shapes=({0: "n"},))
    assert f"{__file__}:{program.__code__.co_firstlineno}:" in str(caught.value)


def test_a_check_on_data_settles_a_later_branch():
    def program(x):
        count = x.nonzero().size(0)
        torch._check(count > 0)
        return torch.ones(count) if count > 0 else None

    assert len(check(program, rows()).guards) == 1


def test_a_shape_error_names_the_line_and_the_operands():
    def program(x):
        return x @ torch.ones(5, 2)

    with pytest.raises(metatrace.ShapeError, match=r"float32\[n, 6\]") as caught:
        metatrace.trace(program, rows(6)(4), dynamic_shapes=({0: "n"},))
    assert f"{__file__}:{program.__code__.co_firstlineno + 1}:" in str(caught.value)


def test_libraries_take_the_path_of_an_eager_run():
    seen = []
    metatrace.trace(lambda: seen.append(torch.compiler.is_compiling()), ())
    assert seen == [False]


def test_a_compiled_module_is_traced_as_it_is_written():
    model = nn.Sequential(nn.Linear(6, 3), nn.ReLU())
    graph = metatrace.trace(torch.compile(model, backend="eager"), rows(6)(4), dynamic_shapes=({0: "n"},))
    assert results(graph) == ["float32[n, 3]"]


def test_the_command_reads_a_saved_trace(cli, tmp_path):
    model = nn.Sequential(nn.Linear(6, 3), nn.ReLU())
    graph = metatrace.trace(lambda x: model(x).sum().backward(), rows(6)(4), dynamic_shapes=({0: "n"},))
    graph.save(path := tmp_path / "step.json")
    assert cli.run("dump", path, "--format", "json").stdout == graph.to_json()
    assert "relu: float32[9, 3]" in cli.run("dump", path, "--input", "x=9,6").stdout
    assert metatrace.load(path).dropped_at == graph.dropped_at != {}


@pytest.mark.parametrize("name", ["assign", "write through views", "split", "reshape of a transpose", "casts"])
def test_inference_mode_takes_views_of_ordinary_tensors(name):
    check(torch.inference_mode()(lambda x: (x.detach()[1:], x.reshape(-1), PROGRAMS[name](x))), rows(6), others=(4, 7))


@pytest.mark.parametrize("other", [1.0, 1, torch.float32, torch.float16, torch.int16], ids=str)
@pytest.mark.parametrize("dtype", [torch.float64, torch.int32], ids=str)
def test_a_tensor_of_tensors_promotes_their_dtypes(dtype, other):
    def program(x):
        return torch.tensor([x[0].to(dtype), x[1].to(other) if isinstance(other, torch.dtype) else other])

    graph = metatrace.trace(program, (torch.ones(4),))
    assert f"torch.{graph.values[graph.outputs[0]].dtype}" == str(program(torch.ones(4)).dtype)


@pytest.mark.parametrize("convert", [torch.from_numpy, torch.as_tensor, torch.tensor])
def test_a_numpy_array_keeps_its_layout(convert):
    array = np.ones((2, 3), np.int32).T
    graph = metatrace.trace(lambda: convert(array) * 2, ())
    result, expected = graph.values[graph.outputs[0]], convert(array) * 2
    assert (result.dtype, result.sizes, result.strides) == ("int32", expected.shape, expected.stride())


@pytest.mark.parametrize(
    "attempt", [lambda x: x.view(-1, 7), lambda x: x[5], lambda x: bool(x.sum()), lambda x: int(x.nonzero().size(0))]
)
def test_a_program_that_catches_an_error_is_refused(attempt):
    def program(x):
        try:
            return attempt(x)
        except Exception:
            return x.sum()

    with pytest.raises(metatrace.Unsupported, match="caught this error"):
        metatrace.trace(program, rows(6)(4), dynamic_shapes=({0: "n"},))


class Opaque(torch.Tensor):
    def __new__(cls):
        return torch.Tensor._make_wrapper_subclass(cls, (6,))

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise AssertionError("it must not run")


OPAQUE = Opaque()


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x.to_sparse(),
        lambda x: torch.zeros(3, 3, layout=torch.sparse_coo),
        lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
        lambda x: torch.nested.nested_tensor([x[0], x[1, :2]]),
        lambda x: torch.nested.as_nested_tensor([x[0], x[1, :2]], layout=torch.jagged),
        lambda x: torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 1, 4])),
        lambda x: torch.sparse_coo_tensor(x[:2].long(), x[0], (3, 3)),
        lambda x: x.to_sparse_csr(),
        lambda x: x.to_mkldnn(),
        lambda x: x.apply_(abs),
        lambda x: x + OPAQUE,
        lambda x: torch.Tensor._make_subclass(Opaque, x),
        lambda x: x.as_subclass(nn.Parameter),
    ],
)
def test_what_the_graph_cannot_hold_is_refused_with_its_line(program):
    with pytest.raises(metatrace.Unsupported, match=r"test_programs\.py:\d+"):
        metatrace.trace(program, (torch.ones(4, 6),))


def test_an_argument_that_is_no_leaf_may_be_written_to():
    x = torch.ones(4, requires_grad=True) * 2
    graph = metatrace.trace(lambda x: x.relu_().sum().backward(), (x,))
    assert "aten.threshold_backward.default" in [node.op for node in graph.nodes]


def test_anomaly_detection_finds_nothing():
    def program(x):
        with torch.autograd.set_detect_anomaly(True):
            return torch.autograd.grad(x.requires_grad_().sin().sum(), x)

    check(program, rows(6))


@pytest.mark.parametrize("resize", [lambda x: x.resize_(2, 2), lambda x: x.resize_as_(torch.empty(2, 2))])
def test_a_resize_holds_where_a_size_happens_to_stay(resize):
    assert check(lambda x: resize(x.clone()), rows(4), others=(1, 2, 7)).guards == ()


def test_a_default_dtype_survives_saving_and_adds_no_node(tmp_path):
    def program(x):
        torch.set_default_dtype(torch.float64)
        half = x / 2
        torch.set_default_dtype(torch.float32)
        return half, x / 2

    x = torch.ones(3, dtype=torch.int32)
    metatrace.trace(program, (x,)).save(tmp_path / "graph.json")
    graph = metatrace.load(tmp_path / "graph.json")
    assert [node.op for node in graph.nodes] == ["aten.div.Tensor"] * 2
    assert [f"torch.{graph.values[name].dtype}" for name in graph.outputs] == [str(each.dtype) for each in program(x)]


POSITIONS = {
    "plain": lambda ids: torch.arange(ids.size(1)),
    "shifted": lambda ids: torch.arange(ids.size(1))[None].expand(ids.shape) + 2,
    "shifted back": lambda ids: torch.arange(5, ids.size(1) + 5) - 4,
    "sliced": lambda ids: torch.arange(ids.size(1) + 3)[3:],
    "every other": lambda ids: torch.arange(2 * ids.size(1))[::2] // 2,
    "reversed": lambda ids: (ids.size(1) - 1) - torch.arange(ids.size(1)),
    "spelt out": lambda ids: torch.tensor([ids.size(1)]),
    "part of a list": lambda ids: torch.tensor([1] * 60 + [500])[: ids.size(1) // 2].detach(),
    "overwritten": lambda ids: torch.arange(ids.size(1)).zero_(),
}


@pytest.mark.parametrize("name", POSITIONS)
def test_a_table_of_positions_bounds_the_length_where_eager_does(name):
    table = torch.nn.Embedding(100, 4)

    def program(ids):
        return table(POSITIONS[name](ids))

    def runs(function, length, error):
        try:
            function(length)
        except error:
            return False
        return True

    graph = metatrace.trace(program, (torch.ones(2, 70),), dynamic_shapes=({1: "n"},))
    for length in range(96, 103):
        ours = runs(lambda n: graph.with_inputs({"ids": (2, n)}), length, metatrace.ShapeError)
        eager = runs(lambda n: program(torch.ones(2, n)), length, IndexError)
        # What the positions are after a division or a reversal is not followed.
        assert ours == (eager or name in ("every other", "reversed")), length
