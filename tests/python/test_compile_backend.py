"""The backend for `torch.compile`: each region's graph against what that region really took and gave."""

import json
from contextlib import nullcontext

import pytest
import torch
from measured import peak_of
from programs import MODELS, Function, dynamic_dims, sequence
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint
from truth import Point, describe

from metatrace import CompileBackend, ShapeError, Weight, register_rule


class Watched(CompileBackend):
    """Checks each run of a region against its graph, and counts the runs."""

    def __init__(self):
        super().__init__()
        self.runs = 0

    def __call__(self, module, example_inputs):
        forward = super().__call__(module, example_inputs)
        graph = self.regions[-1].graph
        assert graph is not None, self.regions[-1].reason
        dump = json.loads(graph.to_json())
        names = [node.name for node in module.graph.find_nodes(op="placeholder")]

        def run(*args):
            results = forward(*args)
            values = [*zip(names, args, strict=True), *zip(graph.outputs, results, strict=True)]
            point = Point(dump, {name: describe(value) for name, value in values})
            assert point.holds("guards")
            point.check(with_layout=point.holds("layout_guards"))
            self.runs += 1
            return results

        return run


def marked(tensor, dims):
    torch._dynamo.mark_dynamic(tensor, dims)
    return tensor


def count_compilations(model, backend, inputs):
    compiled = torch.compile(model, backend=backend)
    for x in inputs:
        torch.testing.assert_close(compiled(x), model(x))
    torch.compiler.reset()


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("items", "ragged", "masks")])
def test_regions_are_eagers_and_add_no_compilation(name):
    make, make_input, points = MODELS[name]
    model, backend, plain = make().eval(), Watched(), []
    inputs = [marked(make_input(*points[0]), dynamic_dims(points[0])), make_input(*(size + 2 for size in points[0]))]
    count_compilations(model, backend, inputs)
    count_compilations(model, lambda module, _: plain.append(module) or module.forward, inputs)
    assert backend.runs >= len(inputs) and len(backend.regions) == len(plain)
    assert len(backend.graphs[0].symbols) >= len(dynamic_dims(points[0]))


@pytest.mark.parametrize("name", ["masks", "items"])
def test_sizes_that_depend_on_data(name):
    backend = Watched()
    compiled = torch.compile(MODELS[name][0](), backend=backend, fullgraph=True, dynamic=True)
    compiled(sequence(3, 7)), compiled(sequence(4, 5))
    (graph,) = backend.graphs
    assert backend.runs == 2 and any(symbol.depends_on_data for symbol in graph.symbols.values())


class Doubling(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.cat([x, x])

    @staticmethod
    def backward(ctx, gradient):
        return sum(gradient.chunk(2))


def training(x, linear):
    with torch.no_grad():
        frozen = linear(x)
    return Doubling.apply(checkpoint(linear, x, use_reentrant=False)), frozen


@pytest.mark.parametrize(
    "mode",
    [nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")],
    ids=["grad", "no_grad", "inference", "autocast"],
)
def test_the_callers_modes_reach_the_graph_and_are_kept(mode):
    model, backend = Function(training, nn.Linear(8, 8)), Watched()
    compiled = torch.compile(model, backend=backend, dynamic=True, fullgraph=True)
    with mode():
        for x in sequence(3, 7), sequence(5, 4):
            for ours, eagers in zip(compiled(x), model(x), strict=True):
                assert torch.equal(ours, eagers) and ours.requires_grad == eagers.requires_grad
    assert (backend.runs, len(backend.regions), backend.graphs[0].missing_operators) == (2, 1, {})


def test_weights_modules_and_lines_are_the_users():
    backend = CompileBackend()
    torch.compile(MODELS["mutation"][0]().eval(), backend=backend)(sequence(3, 7))
    (graph,) = backend.graphs
    assert {Weight("parameter", "layers.0.weight"), Weight("buffer", "layers.0.running_var")} < {
        *graph.weights.values()
    }
    (norm,) = (node for node in graph.nodes if "batch_norm" in node.op)
    body = MODELS["mutation"][0]().body.__code__
    assert (norm.module, norm.source) == ("layers.0", f"{body.co_filename}:{body.co_firstlineno + 1}")
    assert backend.regions[0].source == norm.source


def test_a_graph_break_gives_two_regions_with_dynamos_guards():
    def program(x):
        y = x.repeat(2) if x.shape[0] % 3 == 1 else x
        torch._dynamo.graph_break()
        return y[1:]

    backend = Watched()
    compiled = torch.compile(program, backend=backend, dynamic=True)
    assert [len(compiled(torch.zeros(size))) for size in (7, 10)] == [13, 19]
    first, _ = backend.graphs
    ((name, symbol),) = first.symbols.items()
    assert ([*map(str, first.guards)], symbol.min, backend.runs) == ([f"{name} % 3 == 1"], 2, 4)
    with pytest.raises(ShapeError, match="guard"):
        first.with_inputs({"l_x_": 6})
    assert repr(backend) == "<CompileBackend with 2 regions, 2 inferred>"


def test_random_numbers_and_buffers_are_as_without_the_backend():
    def train(wrap):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 4), nn.Dropout(), nn.BatchNorm1d(4))
        wrap(model)(torch.randn(6, 8)).square().sum().backward()
        return model.state_dict(), model[0].weight.grad, torch.rand(1)

    backend = CompileBackend()
    torch.testing.assert_close(train(lambda model: torch.compile(model, backend=backend)), train(lambda model: model))
    assert len(backend.graphs) == 1


@torch.library.custom_op("compile_test::refused", mutates_args=())
def refused(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


refused.register_fake(torch.empty_like)


def test_a_region_that_cannot_be_inferred_runs_and_is_reported(caplog):
    def program(x):
        y = x * 2
        torch._dynamo.graph_break()
        return refused(y) + 1

    @register_rule(torch.ops.compile_test.refused.default)
    def rule(x):
        raise ShapeError("this rule takes nothing")

    backend = CompileBackend()
    assert torch.compile(program, backend=backend, mode="max-autotune")(torch.zeros(3)).tolist() == [1, 1, 1]
    first, region = backend.regions
    assert backend.graphs == (first.graph,) and region.graph is None and "takes nothing" in region.reason
    assert region.source == f"{__file__}:{program.__code__.co_firstlineno + 3}"
    assert f"the region at {region.source} has no graph: {region.reason}" in caplog.text


def math_attention(x):
    heads = x.unflatten(-1, (2, 4)).transpose(1, 2)
    with sdpa_kernel(SDPBackend.MATH):
        return scaled_dot_product_attention(heads, heads, heads)


@pytest.mark.parametrize(
    "program",
    [math_attention, torch.vmap(lambda x: x.t().cumsum(0)), torch.func.grad(lambda x: x.sin().sum())],
    ids=["sdpa_kernel", "vmap", "grad"],
)
def test_a_mode_inside_a_region_is_followed(program):
    backend = Watched()
    torch.compile(program, backend=backend, dynamic=True, fullgraph=True)(sequence(3, 7))
    assert (backend.runs, backend.graphs[0].missing_operators) == (1, {})


def test_inputs_share_the_storages_that_they_were_compiled_with():
    backend, whole = Watched(), torch.zeros(4, 6)
    compiled = torch.compile(lambda top, rest, other: (top.as_strided((24,), (1,)), rest + other), backend=backend)
    compiled(whole[:1], whole[1:], torch.zeros(6))
    top, rest, other = (backend.graphs[0].values[name].storage for name in ("l_top_", "l_rest_", "l_other_"))
    assert top == rest != other and (top.nbytes, backend.runs) == (4 * 24, 1)


def test_an_optimizer_step_is_inferred_and_taken_once():
    model, backend = nn.Linear(3, 4), CompileBackend()
    optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
    model(torch.ones(2, 3)).sum().backward()
    torch.compile(lambda: optimizer.step(), backend=backend)()
    assert [graph.missing_operators for graph in backend.graphs] == [{}]
    assert [state["step"] for state in optimizer.state.values()] == [1, 1]


def test_a_module_of_pytorchs_own_has_its_plain_paths():
    model, backend = nn.Sequential(nn.Linear(8, 4), nn.LayerNorm(4)), CompileBackend()
    torch.compile(model, backend=backend)(sequence(3, 7))
    (graph,) = backend.graphs
    assert {weight.target for weight in graph.weights.values()} == {*model.state_dict()}
    assert list(dict.fromkeys(node.module for node in graph.nodes)) == ["0", "1"]


class SavesTwo(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        sine, cosine = x.sin(), x.cos()
        context.save_for_backward(sine, cosine)
        return sine * cosine

    @staticmethod
    def backward(context, gradient):
        sine, cosine = context.saved_tensors
        return gradient * (cosine * cosine - sine * sine)


SAVING = {
    "beside a transform": lambda mlp, x: torch.func.grad(lambda y: y.sin().sum())(x[0]).sum() + mlp(x),
    "inside a transform": lambda mlp, x: torch.func.grad(lambda y: mlp(y).sum())(x),
    "custom function": lambda mlp, x: SavesTwo.apply(SavesTwo.apply(mlp[0](x))),
    "attention with dropout": lambda mlp, x: scaled_dot_product_attention(*[mlp[0](x)[:, None]] * 3, dropout_p=0.1),
    "detached": lambda mlp, x: mlp(mlp(x).tanh().detach()),
    "peak before detaching": lambda mlp, x: mlp[0](mlp(x).detach()),
    "checkpoint": lambda mlp, x: mlp(checkpoint(mlp, x, use_reentrant=False)),
}


@pytest.mark.parametrize("name", SAVING)
def test_what_autograd_saves_lives_as_long_as_in_eager(name):
    mlp = nn.Sequential(*(layer for _ in range(3) for layer in (nn.Linear(64, 64), nn.GELU())))
    backend, x = CompileBackend(), torch.ones(32, 128, 64)
    torch.compile(SAVING[name], backend=backend, fullgraph=True)(mlp, x)
    report, real = backend.graphs[0].memory(), peak_of(lambda x: SAVING[name](mlp, x), x, mlp)
    assert report.is_complete and report.peak_bytes == pytest.approx(real, rel=0.02)
