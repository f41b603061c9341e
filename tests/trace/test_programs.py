"""What programs do with tensors, a few lines at a time."""

import collections
import dataclasses
import inspect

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


def test_libraries_see_that_they_are_traced():
    seen = []
    metatrace.trace(lambda: seen.append(torch.compiler.is_compiling()), ())
    assert seen == [True] and not torch.compiler.is_compiling()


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
