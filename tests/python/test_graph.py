"""`load`, and a Graph's fields against what the program prints."""

import dataclasses
import gc
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from programs import MODELS, Function, sequence
from torch.export import Dim

import metatrace
from metatrace import InputError, MetaTensor, Ref, ShapeError, Subgraph, SymBool, SymFloat, SymInt, Unknown


@torch.library.custom_op("graph_test::stack_twice", mutates_args=())
def stack_twice(x: torch.Tensor) -> torch.Tensor:
    return torch.cat([x, x])


stack_twice.register_fake(lambda x: x.new_empty(2 * x.shape[0], *x.shape[1:]))


def oddities(x):
    guarded = x.flatten(0, 1).view(-1, 3, 8) if x.shape[0] > 2 else x
    return stack_twice(guarded).to("cpu", torch.float16, memory_format=torch.contiguous_format) * 1j, None, 3


@pytest.fixture(scope="module", params=["branches", "masks", "items", "views", "oddities"])
def path(request, tmp_path_factory):
    module = Function(oddities) if request.param == "oddities" else MODELS[request.param][0]()
    program = torch.export.export(module, (sequence(3, 7),), dynamic_shapes=({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},))
    path = tmp_path_factory.mktemp("graph") / "model.pt2"
    torch.export.save(program, path)
    return path


class Comparison:
    """Holds a graph's objects against the JSON of the same graph."""

    def __init__(self, dump):
        self.definitions = dump["definitions"]
        self.storages = {}

    def formula(self, ours, written):
        if isinstance(ours, SymInt | SymBool | SymFloat):
            assert written == str(ours) or any(name in re.findall(r"\w+", written) for name in self.definitions)
        else:
            assert ours == written

    def formulas(self, ours, written):
        for pair in zip(ours, written, strict=True):
            self.formula(*pair)

    def value(self, ours, written):
        if isinstance(ours, MetaTensor):
            tensor = written["tensor"]
            assert (ours.dtype, ours.device) == (tensor["dtype"], tensor["device"])
            assert all(getattr(ours, flag) == tensor.get(flag, False) for flag in ("conj", "neg", "requires_grad"))
            self.formulas(
                [*ours.sizes, *ours.strides, ours.offset], [*tensor["sizes"], *tensor["strides"], tensor["offset"]]
            )
            assert self.storages.setdefault(tensor["storage"], ours.storage) == ours.storage
        elif isinstance(ours, Unknown):
            assert written == {"unknown": ours.reason}
        else:
            self.formula(ours, *written.values())

    def argument(self, ours, written):
        if isinstance(ours, tuple):
            for pair in zip(ours, written, strict=True):
                self.argument(*pair)
        elif isinstance(ours, Subgraph):
            self.block(ours, written["graph"])
        elif isinstance(ours, Ref):
            assert written == {"value": ours.name}
        elif isinstance(ours, complex):
            assert written == {"complex": [ours.real, ours.imag]}
        else:
            self.formula(ours, *(written.values() if isinstance(written, dict) else [written]))

    def ends(self, ours, written):
        assert ([*ours.inputs], [*ours.outputs]) == (written["inputs"], written["outputs"])
        self.argument(ours.returns, written.get("returns", [{"value": name} for name in written["outputs"]]))

    def block(self, ours, written):
        self.ends(ours, written)
        for node, entry in zip(ours.nodes, written["nodes"], strict=True):
            assert (node.name, node.op) == (entry["name"], entry["op"])
            assert (node.module, node.source) == (entry["module"], entry["source"])
            assert [*node.args] == [*entry["args"]]
            self.ends(node, entry)
            self.argument(tuple(node.args.values()), entry["args"].values())
        assert [*ours.values] == [*written["values"]]
        for name, value in ours.values.items():
            self.value(value, written["values"][name])


def test_every_field_is_the_dumps(cli, path):
    graph, dump = metatrace.load(path), cli.dump(path)
    comparison = Comparison(dump)
    comparison.block(graph, dump)
    assert len(set(comparison.storages.values())) == len(comparison.storages)
    for field in "guards", "layout_guards", "facts":
        comparison.formulas(getattr(graph, field), dump[field])
    for field in "guard_origins", "layout_guard_origins":
        rows = [{"reason": row.reason, "node": row.node and vars(row.node)} for row in getattr(graph, field)]
        assert rows == dump[field]
    assert [dataclasses.asdict(role) for role in graph.output_roles] == dump["output_roles"]
    assert {name: (symbol.min, symbol.max) for name, symbol in graph.symbols.items()} == {
        name: (symbol.get("min"), symbol.get("max")) for name, symbol in dump["symbols"].items()
    }
    assert {name: dataclasses.asdict(weight) for name, weight in graph.weights.items()} == dump["weights"]
    assert graph.recorded == {name for name, value in dump["values"].items() if "recorded" in value}
    assert (graph.missing_operators, [*graph.warnings]) == (dump["missing_operators"], dump["warnings"])
    assert (graph.has_lifetimes, graph.dropped_at) == (dump["has_lifetimes"], {})


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        (None, []),
        ({"tokens": ("batch", "seq")}, ["--input=tokens=batch,seq"]),
        ({"tokens": [1, None]}, ["--input=tokens=1,_"]),
        ({"tokens": torch.Size([4, 9])}, ["--input=tokens=4,9"]),
    ],
)
def test_the_text_is_the_programs(cli, tiny, inputs, options):
    graph = metatrace.load(str(tiny), inputs=inputs)
    assert graph.to_json() == cli.run("dump", tiny, "--format=json", *options).stdout
    assert str(graph) == cli.run("dump", tiny, *options).stdout
    narrowed = cli.run("dump", tiny, "--format=json", "--module=layers.0.attention", *options).stdout
    assert graph.to_json(module="layers.0.attention") == narrowed


def test_other_sizes_replace_the_earlier_ones_and_leave_the_first_graph(tiny):
    fixed = metatrace.load(tiny, {"tokens": (2, 5)})
    named = fixed.with_inputs({"tokens": ("b", 7)})
    assert (fixed.values["tokens"].sizes, [*map(str, named.values["tokens"].sizes)]) == ((2, 5), ["b", "7"])


def test_a_graph_is_saved_over_itself_but_not_over_its_model(tiny, tmp_path):
    model, saved = tmp_path / "model.pt2", tmp_path / "graph.json"
    model.write_bytes(tiny.read_bytes())
    graph = metatrace.load(model).with_inputs({"tokens": (2, 5)})
    with pytest.raises(InputError, match="another name"):
        graph.save(model)
    assert model.read_bytes() == tiny.read_bytes()
    graph.save(saved)
    metatrace.load(saved, {"tokens": (3, 5)}).save(saved)
    assert metatrace.load(saved).values["tokens"].sizes == (3, 5)


def test_threads_propagate_one_graph(tiny):
    graph = metatrace.load(tiny)
    with ThreadPoolExecutor(4) as pool:
        graphs = [*pool.map(lambda length: graph.with_inputs({"tokens": ("b", length)}), range(1, 60))]
    assert [each.values["embedding"].sizes[1] for each in graphs] == [*range(1, 60)]


def test_a_guard_recorded_in_its_environment_is_the_graphs(tiny):
    graph = metatrace.load(tiny, {"tokens": ("batch", "seq")})
    graph.env.require(graph.symbols["seq"].value % 8 == 0, "tensor cores")
    assert (str(graph.guards[-1]), graph.guard_origins[-1].reason) == ("seq % 8 == 0", "tensor cores")
    assert json.loads(graph.to_json())["guards"][-1] == "seq % 8 == 0"


def test_parts_outlive_their_graph_and_its_file(tiny, tmp_path):
    path = tmp_path / "a copy \N{SNOWMAN}.pt2"
    path.write_bytes(tiny.read_bytes())
    graph = metatrace.load(path, {"tokens": ("batch", "seq")})
    path.write_bytes(b"")
    tensor, nodes, symbol = graph.values["embedding"], graph.nodes, graph.symbols["seq"]
    del graph
    gc.collect()
    metatrace.load(tiny)
    assert (tensor.numel.evaluate(batch=2, seq=3), tensor.sizes[1]) == (2 * 3 * 16, symbol.value)
    assert "aten.embedding.default" in [node.op for node in nodes]


def test_reprs_are_one_readable_line(tiny):
    graph = metatrace.load(tiny, {"tokens": ("batch", "seq")})
    assert re.fullmatch(
        r"<Graph \(tokens: int64\[batch, seq\]\) -> \(linear\w*: float32\[batch, \d+\]\), \d+ nodes>", repr(graph)
    )
    (node,) = (node for node in graph.nodes if node.name == "embedding")
    assert repr(node).startswith("<Node embedding = aten.embedding.default(weight=p_")


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ({"ids": (1, 2)}, InputError, "no input named 'ids'; the inputs are: tokens"),
        ({"tokens": (1,)}, InputError, "takes 2 sizes"),
        ({"tokens": 4}, InputError, "takes 2 sizes"),
        ({"tokens": (-1, 2)}, InputError, "negative"),
        ({"tokens": (2**70, 2)}, InputError, "64 bits"),
        ({"tokens": ("a b", 2)}, InputError, "a b"),
        ({"tokens": (1, 5000)}, ShapeError, "dimension 1 of tokens cannot be 5000"),
        ({"tokens": (1.5, 2)}, TypeError, "not float"),
        ({"tokens": (True, 2)}, TypeError, "not bool"),
        ({"tokens": (metatrace.ShapeEnv().new_symbol("n"), 2)}, TypeError, "not a formula"),
        ({0: (1, 2)}, TypeError, "must map names to sizes"),
        ([(1, 2)], TypeError, "must map names to sizes"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(tiny, inputs, error, message):
    with pytest.raises(error, match=message):
        metatrace.load(tiny, inputs)


def test_files_that_cannot_be_read_are_refused(tiny, tmp_path):
    with pytest.raises(FileNotFoundError):
        metatrace.load(tmp_path / "absent.pt2")
    with pytest.raises(TypeError):
        metatrace.load(1)
    with pytest.raises(InputError):
        metatrace.load(tmp_path)
    for content in b"", b"\xff\xfe", tiny.read_bytes()[:3000]:
        (tmp_path / "damaged.pt2").write_bytes(content)
        with pytest.raises(InputError, match="damaged.pt2"):
            metatrace.load(tmp_path / "damaged.pt2")
