"""Python's reports against the command's: the same text, the same JSON, and an attribute for each field."""

import json
import pickle
import re
from collections.abc import Mapping

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import metatrace
from metatrace import checkpoint

NAMES = {"tokens": ("batch", "seq")}
NAMED = "--input=tokens=batch,seq"
JSON_ONLY = {"version", "definitions", "values", "returns"}


def assert_same(ours, written):
    if isinstance(ours, metatrace.MetaTensor):
        assert_same((ours.dtype, ours.sizes), [written["dtype"], written["sizes"]])
    elif isinstance(ours, tuple):
        for item, entry in zip(ours, written, strict=True):
            assert_same(item, entry)
    elif isinstance(written, dict):
        fields = ours if isinstance(ours, Mapping) else vars(ours)
        assert [name for name in fields if not name.startswith("_")] == [
            name for name in written if name not in JSON_ONLY
        ]
        for name in written.keys() - JSON_ONLY:
            assert isinstance(ours, Mapping) or isinstance(getattr(type(ours), name), property)
            assert_same(fields[name], written[name])
    else:
        assert (str(ours) if isinstance(ours, metatrace.SymInt | metatrace.SymBool) else ours) == written


def spelt_out(text):
    """With each definition in the place of its name."""
    for name, formula in reversed(json.loads(text).get("definitions", {}).items()):
        text = re.sub(rf'(?<!")\b{name}\b|\b{name}\b(?!":)', formula, text)
    return json.loads(text)


def assert_as_command(cli, report, *words):
    assert f"{report}\n" == cli.run(*words, status=None).stdout
    assert report.to_json() == cli.run(*words, "--format=json", status=None).stdout
    assert_same(report, spelt_out(report.to_json()))


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda graph: graph.memory(), ["memory"]),
        (lambda graph: graph.fit("1MiB"), ["fit", "--budget=1MiB"]),
        (lambda graph: graph.buffers(), ["buffers"]),
        (lambda graph: graph.explain("linear_3"), ["explain", "linear_3"]),
        (lambda graph: graph.check(), ["check"]),
        (lambda graph: graph.coverage(), ["ops"]),
        (
            lambda graph: graph.sweep({"batch": range(1, 3), "seq": "2..20000:x100"}),
            ["sweep", "--grid=batch=1,2", "--grid=seq=2,200,20000"],
        ),
    ],
)
def test_a_report_is_the_commands(cli, tiny, ask, words):
    assert_as_command(cli, ask(metatrace.load(tiny, NAMES)), words[0], tiny, NAMED, *words[1:])


def test_records_are_values(tiny):
    graph = metatrace.load(tiny, {"tokens": (2, 8)})
    plan, again = graph.buffers().plan, graph.buffers().plan
    assert plan == again == pickle.loads(pickle.dumps(plan)) and hash(plan) == hash(again)
    assert plan not in (None, graph.buffers(alignment=4096).plan)
    assert repr(plan).startswith(f"Plan(arena_bytes={plan.arena_bytes}, ")
    with pytest.raises(AttributeError):
        plan.arena_bytes = 0


def test_a_sweep_takes_rows_or_a_file(tiny, tmp_path):
    graph = metatrace.load(tiny, NAMES)
    report = graph.sweep({"batch": 8}, sizes=[{"seq": 192}, {"seq": 5000}], jobs=2)
    assert [(row.sizes, row.legal) for row in report.rows] == [
        ({"seq": 192, "batch": 8}, True),
        ({"seq": 5000, "batch": 8}, False),
    ]
    assert report.rows[0].peak_bytes == graph.with_inputs({"tokens": (8, 192)}).memory().peak_bytes
    assert len(graph.sweep({"batch": [8, 192], "seq": 1}).rows) == 2
    (tmp_path / "sizes.csv").write_text("seq,count\n192,1\n5000,2\n")
    with pytest.warns(UserWarning, match="'count' is no free size"):
        assert graph.sweep({"batch": 8}, sizes=tmp_path / "sizes.csv").to_csv() == report.to_csv()
    for grid, words in [({}, "needs a grid"), ({"batch": []}, "no values"), ({"batch": range(10**12)}, "at most")]:
        with pytest.raises(metatrace.InputError, match=words):
            graph.sweep(grid)


def test_weights_are_checked_against_a_checkpoint(tmp_path):
    model = nn.Sequential(nn.Linear(4, 8))
    graph = metatrace.trace(model, (torch.ones(2, 4),))
    torch.save({"ema": model.state_dict(), "old": nn.Sequential(nn.Linear(5, 8, False)).state_dict()}, tmp_path / "a")
    assert graph.check().weights_check is None
    assert graph.check(tmp_path / "a").weights_check.checkpoint_prefix == "ema."
    report = graph.check(tmp_path / "a", prefix="old")
    (mismatch,) = report.weights_check.mismatched
    assert not report and report.weights_check.missing == ("0.bias",)
    assert (mismatch.key, mismatch.model, mismatch.checkpoint) == ("0.weight", "float32[8, 4]", "float32[8, 5]")


def test_checkpoints_are_answered_as_by_the_command(cli, tmp_path):
    source, half = tmp_path / "a.pt", tmp_path / "b.safetensors"
    torch.save({"w": torch.ones(4, 6), "b": torch.ones(4)}, source)
    written = checkpoint.convert(source, half, to="safetensors", only="w", dtype=torch.bfloat16)
    assert (written.tensor_count, written.bytes) == (1, 4 * 6 * 2)
    assert_as_command(cli, checkpoint.list_items(half, sha256=True), "checkpoint", "list", half, "--sha256")
    assert_as_command(cli, checkpoint.diff(source, half), "checkpoint", "diff", source, half)
    assert_as_command(cli, checkpoint.verify(source), "checkpoint", "verify", source)
    assert_as_command(cli, checkpoint.plan(source, 2), "checkpoint", "plan", source, "--ranks=2")
    assert checkpoint.verify(source) and checkpoint.diff(source, source) and not checkpoint.diff(source, half)
    with pytest.raises(metatrace.InputError):
        checkpoint.convert(source, half, to="safetensors")


def test_calls_operators_and_schemas(cli):
    request = {"op": "aten.t.default", "args": [{"tensor": {"dtype": "float32", "sizes": ["n", 3]}}]}
    assert metatrace.call(request)["out"][0]["tensor"]["sizes"] == [3, "n"]
    schemas = {known.name: known.schema for known in metatrace.operators().operators}
    assert schemas["aten.mm.default"] == "(Tensor self, Tensor mat2) -> Tensor"
    assert metatrace.json_schema("checkpoint list") == json.loads(cli.run("schema", "checkpoint", "list").stdout)


def test_a_shape_error_has_its_node_operands_and_line():
    def program(x):
        return x @ torch.ones(5, 2)

    graph = metatrace.trace(program, (torch.ones(3, 5),), dynamic_shapes=({0: "n", 1: "m"},))
    with pytest.raises(metatrace.ShapeError) as caught:
        graph.with_inputs({"x": (3, 6)})
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert error.node == graph.diagnose({"x": (3, 6)}).failing_node and error.node.op == "aten.matmul.default"
        assert [operand.type for operand in error.operands] == ["float32[3, 6]", "float32[5, 2]"]
        assert (error.location.file, error.location.line) == ("test_reports.py", program.__code__.co_firstlineno + 1)
    plain = metatrace.ShapeError("why")
    assert (plain.node, plain.operands, plain.location) == (None, (), None)


def test_a_list_of_fixed_length_is_a_list_however_it_was_written():
    module = make_fx(nn.AvgPool2d(2), tracing_mode="fake")(torch.ones(1, 4, 4))
    (pool,) = (node for node in module.graph.nodes if node.op == "call_function")
    pool.args = (pool.args[0], 2)
    graph = metatrace.from_torch(module)
    (node,), (entry,) = graph.nodes, json.loads(graph.to_json())["nodes"]
    assert (node.args["kernel_size"], node.args["padding"]) == ((2, 2), (0, 0))
    assert (entry["args"]["kernel_size"], entry["args"]["padding"]) == ([2, 2], [0, 0])
    assert ", [2, 2])" in str(graph) and "padding" not in str(graph)
