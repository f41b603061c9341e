"""`from_torch`, against real runs at other sizes and against the same program read from a file."""

import json
import re
from collections import namedtuple

import pytest
import torch
from programs import MODELS, Function, dynamic_dims, sequence
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from truth import Point, Recorder, run_eagerly

import metatrace
from metatrace import InputError, Unsupported, Weight, from_torch


def dump_of(graph):
    return json.loads(graph.to_json())


def check_against(graph, truths):
    """Holds the formulas against each run, and the graph at each run's fixed sizes too."""
    dump = dump_of(graph)
    assert dump["symbols"] and not dump["warnings"]
    for truth in truths:
        point = Point(dump, truth)
        assert point.holds("guards") and point.holds("facts")
        point.check(with_layout=point.holds("layout_guards"))
        fixed = graph.with_inputs({name: truth[name]["sizes"] for name in graph.inputs})
        Point(dump_of(fixed), truth).check(with_layout=True)


def run(module, *arguments):
    recorder = Recorder(module)
    with torch.no_grad():
        recorder.run(*arguments)
    return recorder.seen


def conditions(graph):
    return sorted(map(str, graph.guards))


@pytest.mark.parametrize("name", MODELS)
def test_an_exported_program_is_eagers_and_its_files(name, tmp_path):
    make, make_input, (example, *points) = MODELS[name]
    dynamic = dict.fromkeys(dynamic_dims(example), Dim.DYNAMIC)
    program = torch.export.export(make().eval(), (make_input(*example),), dynamic_shapes=(dynamic,))
    graph = from_torch(program)
    check_against(graph, [run_eagerly(program, (make_input(*point),)) for point in points])

    torch.export.save(program, tmp_path / "model.pt2")
    ours, files = dump_of(graph), dump_of(metatrace.load(tmp_path / "model.pt2"))
    for field in "nodes", "values", "inputs", "outputs", "output_roles", "weights", "symbols", "guards":
        assert ours[field] == files[field], field


@pytest.mark.parametrize("pre_dispatch", [False, True], ids=["kernels", "composites"])
@pytest.mark.parametrize("name", ["transformer", "views", "mutation", "masks", "vision"])
def test_a_graph_from_make_fx_is_eagers(name, pre_dispatch):
    make, make_input, (example, _, *points) = MODELS[name]
    model = make().eval()
    weights = {**dict(model.named_parameters()), **dict(model.named_buffers())}
    with torch.no_grad():
        module = make_fx(
            lambda x: torch.func.functional_call(model, weights, (x,)),
            tracing_mode="symbolic",
            pre_dispatch=pre_dispatch,
            _allow_non_fake_inputs=True,
        )(make_input(*(size + 6 for size in example)))
    graph = from_torch(module)
    truths = [run(module, make_input(*point)) for point in points[:2]]
    for truth in truths:  # A second fetch of one weight is no value of its own.
        for node in module.graph.find_nodes(op="get_attr"):
            if node.name not in graph.weights:
                del truth[node.name]
    check_against(graph, truths)


def test_a_branch_on_a_size_is_a_guard():
    module = make_fx(lambda x: x[1:] if x.shape[0] % 3 == 1 else x, tracing_mode="symbolic")(torch.zeros(7))
    graph = from_torch(module).with_inputs({"x_1": "n"})
    assert conditions(graph) == ["n % 3 == 1"] and graph.symbols["n"].example == 7
    with pytest.raises(metatrace.ShapeError, match="guard"):
        graph.with_inputs({"x_1": 6})


def test_a_graph_with_fixed_sizes_and_nested_results():
    def program(x, scale):
        low, high = x.chunk(2)
        return {"top": (low * scale).topk(2)[1], "rest": [high.conj(), None]}

    graph = from_torch(make_fx(program)(torch.zeros(4, 5), 3).graph)
    assert [graph.values[name].sizes for name in graph.outputs] == [(2, 2), (2, 5)]
    assert (len(graph.inputs), graph.returns[-1], graph.symbols) == (1, None, {})


def test_a_backward_graph():
    def step(x, weight):
        return torch.autograd.grad((x @ weight).relu().sum(), weight)

    module = make_fx(step, tracing_mode="symbolic")(torch.zeros(5, 3), torch.zeros(3, 4, requires_grad=True))
    check_against(from_torch(module), [run(module, torch.zeros(1, 6), torch.zeros(6, 2, requires_grad=True))])


def test_a_graph_that_was_edited_is_inferred_afresh():
    module = make_fx(lambda x: x.sum(0).exp(), tracing_mode="symbolic")(torch.zeros(5, 3))
    x, total, exp, _ = module.graph.nodes
    total.args = (x, [1])
    exp.target = torch.exp
    check_against(from_torch(module), [{"x_1": run(module, torch.zeros(4, 9))["x_1"]}])
    graph = from_torch(module).with_inputs({"x_1": (4, 9)})
    assert graph.values[graph.outputs[0]].sizes == (4,)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)

    def forward(self, t):
        return self.norm(t).t()


def test_a_graph_of_modules_is_read_without_changing_them():
    module = torch.fx.symbolic_trace(Counting())
    (given,) = module.graph.find_nodes(op="placeholder")
    given.meta["val"] = FakeTensorMode().from_tensor(torch.zeros(5, 3))
    graph = from_torch(module)
    assert graph.inputs == ("t",) and graph.values[graph.outputs[0]].sizes == (3, 5)
    assert {weight.target for weight in graph.weights.values()} == {*module.state_dict()}
    assert Weight("buffer", "norm.running_var") in graph.weights.values()
    assert module.norm.num_batches_tracked == 0 and type(module.norm.weight) is nn.Parameter


@pytest.mark.parametrize("default", [torch.float64, torch.float16, torch.float32], ids=str)
def test_an_export_shows_its_default_dtype(default, tmp_path):
    def program(x):
        with torch.no_grad():
            inside = x * 2.5
        made = torch.ones(3) + 1, torch.arange(0.5, 3), torch.full((2,), 1j)
        bounds = torch.ones(2, dtype=torch.float32)
        made += torch.linspace(bounds[0], bounds[1], 5), x * (x.sum() / 3).item()
        return *made, inside, (x / 2).t(), x.sum(), x.float() * 2, torch.float_power(x, 2)

    x = torch.ones(2, 3, dtype=torch.int32)
    torch.set_default_dtype(default)
    try:
        exported, results = torch.export.export(Function(program), (x,)), program(x)
    finally:
        torch.set_default_dtype(torch.float32)
    torch.export.save(exported, tmp_path / "program.pt2")
    for graph in from_torch(exported), metatrace.load(tmp_path / "program.pt2"):
        assert [f"torch.{graph.values[name].dtype}" for name in graph.outputs] == [str(each.dtype) for each in results]
        assert not graph.recorded


def test_both_readers_put_a_guard_on_the_input_that_it_names(tmp_path):
    class Masked(nn.Module):
        def forward(self, x, x_mask):
            return x["mask"] + 1 if x["mask"].size(0) % 3 == 0 else x["mask"], x_mask * 2

    example, shapes = ({"mask": torch.ones(6)}, torch.ones(9)), ({"mask": {0: Dim.AUTO}}, {0: Dim.AUTO})
    exported = torch.export.export(Masked(), example, dynamic_shapes=shapes)
    torch.export.save(exported, tmp_path / "program.pt2")
    for graph in from_torch(exported), metatrace.load(tmp_path / "program.pt2"):
        first, second = graph.inputs
        assert graph.with_inputs({first: (12,), second: (7,)}).values[graph.outputs[1]].sizes == (7,)
        with pytest.raises(metatrace.ShapeError):
            graph.with_inputs({first: (7,), second: (12,)})


def test_an_exported_vmap_is_not_inferred():
    graph = from_torch(torch.export.export(Function(torch.vmap(lambda x: x.sum(0))), (torch.zeros(3, 4, 5),)))
    assert any("_add_batch_dim" in op for op in graph.missing_operators)
    assert graph.outputs[0] in graph.recorded and graph.values[graph.outputs[0]].sizes == (3, 5)


class Tied(nn.Module):
    def __init__(self, width):
        super().__init__()
        whole = torch.empty(2 * width, width)
        self.upper, self.lower = nn.Parameter(whole[:width]), nn.Parameter(whole[width:])
        self.register_buffer("scale", torch.empty(width), persistent=False)
        self.shift = torch.empty(width)

    def forward(self, x):
        return x @ self.upper @ self.lower * self.scale + self.shift


def test_weights_keep_their_kinds_and_sharing_and_need_no_data():
    width = 2**20
    with torch.device("meta"):
        graph = from_torch(torch.export.export(Tied(width), (torch.empty(2, width),)))
    assert graph.weights == {
        "p_upper": Weight("parameter", "upper"),
        "p_lower": Weight("parameter", "lower"),
        "b_scale": Weight("buffer", "scale"),
        "c_shift": Weight("constant", "shift"),
    }
    upper, lower, scale, shift = (graph.values[name] for name in graph.weights)
    assert (upper.storage, upper.storage.nbytes, lower.offset) == (lower.storage, 8 * width**2, width**2)
    assert len({upper.storage, scale.storage, shift.storage}) == 3


def test_the_module_of_an_exported_program():
    program = torch.export.export(Tied(4), (torch.empty(3, 4),), dynamic_shapes=({0: Dim("n", max=9)},))
    graph = from_torch(program.module()).with_inputs({"x": ("n", 4)})
    assert {weight.target: weight.kind for weight in graph.weights.values()} == {
        "upper": "parameter",
        "lower": "parameter",
        "scale": "buffer",
        "shift": "constant",
    }
    assert (str(graph.values[graph.outputs[0]].sizes), graph.symbols["n"].max) == ("(n, 4)", 9)


# Export takes it, though it cannot be saved.
Pair = namedtuple("Pair", "left right")


class Nested(nn.Module):
    def forward(self, table, pair, *rest, **options):
        tensors = [table["b"][1], pair.right, rest[1], options["mask"]]
        return [x * 2 if x.shape[0] % (index + 3) == 1 else x for index, x in enumerate(tensors)]


@pytest.mark.skipif(torch.__version__ < "2.14", reason="PyTorch cannot export **options with dynamic sizes")
@pytest.mark.parametrize("strict", [False, True])
def test_guards_reach_inputs_inside_containers(strict):
    a, b, c, left, right, first, second, mask = (torch.zeros(size) for size in (2, 2, 7, 2, 9, 2, 11, 13))
    size = {0: Dim.DYNAMIC}
    shapes = {"a": None, "b": [None, size]}, Pair(None, size), (None, size), {"mask": size}
    args = {"a": a, "b": [b, c]}, Pair(left, right), first, second
    program = torch.export.export(Nested(), args, {"mask": mask}, dynamic_shapes=shapes, strict=strict)
    graph = from_torch(program).with_inputs({"table_b_1": "c", "pair_right": "r", "rest_1": "s", "mask": "t"})
    assert (conditions(graph), graph.warnings) == (["c % 3 == 1", "r % 4 == 1", "s % 5 == 1", "t % 6 == 1"], ())


def test_a_loaded_program_keeps_its_guards_and_derived_sizes(tmp_path):
    class Derived(nn.Module):
        def forward(self, mask, past, count, mode):
            return mask[::2], past.new_zeros(count if count % 2 == 0 else 1, len(mode))

    n = Dim("n", max=99)
    args, shapes = (torch.zeros(11), torch.zeros(5), 4, "abc"), ({0: 2 * n + 1}, {0: n}, Dim.DYNAMIC, None)
    torch.export.save(torch.export.export(Derived(), args, dynamic_shapes=shapes), tmp_path / "model.pt2")
    graph = from_torch(torch.export.load(tmp_path / "model.pt2")).with_inputs({"past": "n", "count": "k"})
    assert [str(graph.values[name].sizes) for name in graph.outputs] == ["(n + 1,)", "(k, 3)"]
    # Export adds that neither result is empty or has a single row.
    assert conditions(graph) == ["k % 2 == 0", "k >= 1", "n >= 1"]
    assert (graph.symbols["n"].max, graph.warnings) == (99, ())


def test_a_guard_that_cannot_be_read_is_a_warning_and_never_runs(capsys):
    program = torch.export.export(Function(torch.relu), (torch.zeros(3),))
    program._guards_code = ["print('ran') is None", "L['y'].size()[0] > 1"]
    assert [re.match("PyTorch's guard (.*) is not checked", each)[1] for each in from_torch(program).warnings] == (
        program._guards_code
    )
    assert capsys.readouterr().out == ""


def test_outputs_say_what_they_update():
    program = torch.export.export(nn.BatchNorm1d(3), (torch.zeros(2, 3),)).run_decompositions()
    assert sorted((role.kind, role.target) for role in from_torch(program).output_roles) == [
        *(("buffer_mutation", name) for name in ("num_batches_tracked", "running_mean", "running_var")),
        ("user_output", ""),
    ]


@torch.library.custom_op("from_torch_test::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x[: x.shape[0] // 2].clone()


halve.register_fake(lambda x: x.new_empty(x.shape[0] // 2, *x.shape[1:]))


def test_a_call_without_a_rule_is_taken_from_the_record():
    module = Function(lambda x: halve(x[x[..., 0] > 0]).t().long() * 0x9E3779B97F4A7C15)
    graph = from_torch(torch.export.export(module, (sequence(3, 7),), dynamic_shapes=({0: Dim.DYNAMIC},)))
    assert graph.missing_operators == {"from_torch_test.halve.default": 1, "aten.mul.Tensor": 1}
    assert graph.recorded == {"halve", "mul"}
    assert graph.values["t"].sizes == graph.values["mul"].sizes == (8, graph.values["index"].sizes[0] // 2)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: nn.Linear(2, 2), TypeError, "not Linear: use trace"),
        (lambda: "model.pt2", TypeError, "not str"),
        (torch.fx.Graph, TypeError, "not Graph"),
        (lambda: torch.fx.GraphModule({}, torch.fx.Graph()), InputError, "no output node"),
        (lambda: torch.fx.symbolic_trace(nn.Linear(2, 2)), InputError, "does not say what its input input_1 is"),
        (
            lambda: torch.export.export(Function(torch.sin), (torch.eye(3).to_sparse(),)),
            Unsupported,
            "the input x cannot be read: it is torch.sparse_coo",
        ),
    ],
)
def test_what_cannot_be_read_is_refused(make, error, message):
    program = make()
    with pytest.raises(error, match=message):
        from_torch(program)
