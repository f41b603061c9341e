"""Inlining regions and removing dead nodes, on what each frontend makes. Eager's values are the truth."""

import json

import higher_order
import onnx
import onnx.parser
import pytest
import torch
from programs import MODELS, SEQUENCES, Function, sequence
from replay import Replay, weights_of
from torch import nn

import metatrace

DYNAMIC = ({0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC},)
ONCE = ("wrap_with_set_grad_enabled", "wrap_with_autocast", "invoke_subgraph", "hints_wrapper")


def described(graph):
    """By name, each tensor's layout, and the first output or input that shares its storage."""
    tensors = {name: value for name, value in graph.values.items() if isinstance(value, metatrace.MetaTensor)}
    owners = {}
    for name in (*graph.inputs, *graph.weights, *graph.outputs):
        if name in tensors:
            owners.setdefault(tensors[name].storage, name)
    return {
        name: (t.dtype, str(t.sizes), str(t.strides), str(t.offset), t.requires_grad, owners.get(t.storage))
        for name, t in tensors.items()
    }


def calls(nodes):
    for node in nodes:
        inner = [arg for arg in node.args.values() if isinstance(arg, metatrace.Subgraph)]
        yield from (call for subgraph in inner for call in calls(subgraph.nodes))
        if not node.op.endswith(ONCE):
            yield node.op, node.module, node.source, node.phase


def guards(graph):
    conditions = (*graph.guards, *graph.layout_guards)
    origins = (*graph.guard_origins, *graph.layout_guard_origins)
    places = [(at.reason, at.node and (at.node.op, at.node.source)) for at in origins]
    return list(zip(map(str, conditions), places, strict=True))


def check_passes(graph, tmp_path):
    graph.save(tmp_path / "before.json")  # Saving runs the verifier.
    flat = graph.inline_regions()
    assert not any(node.op.endswith(ONCE) for node in flat.nodes)
    assert list(calls(flat.nodes)) == list(calls(graph.nodes))
    for rewritten in flat, graph.remove_dead_nodes(), flat.remove_dead_nodes():
        assert (rewritten.inputs, rewritten.outputs) == (graph.inputs, graph.outputs)
        assert (rewritten.weights, rewritten.output_roles) == (graph.weights, graph.output_roles)
        assert guards(rewritten) == guards(graph)
        before, after = described(graph), described(rewritten)
        assert all(after[name] == before[name] for name in after.keys() & before.keys())
        remaining = calls(graph.nodes)
        assert all(call in remaining for call in calls(rewritten.nodes))
        rewritten.save(tmp_path / "after.json")
        assert (
            json.loads(metatrace.load(tmp_path / "after.json").to_json())["values"]
            == (json.loads(rewritten.to_json())["values"])
        )
    return flat


@pytest.mark.parametrize("name", ["repeated", "hinted", "nested", "until_large", "effectful"])
def test_a_program_with_higher_order_operators(name, tmp_path):
    check_passes(metatrace.from_torch(higher_order.export(name, False)), tmp_path)


@pytest.mark.parametrize("name", ["regions", "branches", "mutation", "masks", "items"])
def test_an_exported_file(name, tmp_path):
    make, inputs, sizes = MODELS[name]
    example = inputs(*sizes[0])
    torch.export.save(torch.export.export(make(), (example,), dynamic_shapes=DYNAMIC), tmp_path / "m.pt2")
    check_passes(metatrace.load(tmp_path / "m.pt2"), tmp_path)


def test_inlined_regions_give_eagers_dtypes_and_gradients(tmp_path):
    def program(x, linear):
        with torch.autocast("cpu", torch.bfloat16):
            low = linear(x)
            with torch.autocast("cpu", enabled=False):
                full = linear(x)
        with torch.enable_grad():
            tracked = linear(x).sin()
        return low, full, tracked, linear(x)

    module = Function(program, nn.Linear(8, 8))
    with torch.no_grad():
        exported = torch.export.export(module, (sequence(3, 7),), dynamic_shapes=DYNAMIC)
        expected = [(str(y.dtype), tuple(y.shape), y.requires_grad) for y in module(sequence(*SEQUENCES[2]))]
    graph = metatrace.from_torch(exported).with_inputs({"x": (*SEQUENCES[2], 8)})
    flat = check_passes(graph, tmp_path)
    outputs = [flat.values[name] for name in flat.outputs]
    assert [(f"torch.{y.dtype}", y.sizes, y.requires_grad) for y in outputs] == expected
    assert flat.memory().flops == graph.memory().flops


def test_a_pruned_trace_computes_the_same_numbers(tmp_path):
    def program(x, linear):
        linear(x).exp().sum()
        torch.rand_like(x)
        y = x.sin()
        y[:, 0].mul_(2)
        return linear(y) + torch.rand_like(y)

    module = Function(program, nn.Linear(8, 8))
    with torch.no_grad():
        graph = metatrace.trace(module, (sequence(3, 7),))
    pruned = check_passes(graph, tmp_path).remove_dead_nodes()
    assert [node.name for node in graph.nodes if node.name not in pruned.values] == ["linear", "exp", "sum"]
    x = sequence(3, 7)
    torch.manual_seed(0)
    expected = module(x)
    torch.manual_seed(0)
    torch.testing.assert_close(Replay(pruned, [x], weights_of(pruned, module)).outputs[0], expected)
    assert pruned.has_lifetimes and pruned.dropped_at.keys() == graph.dropped_at.keys() - {"linear", "exp", "sum"}


@pytest.mark.parametrize("is_training", [False, True])
def test_an_unused_batch_norm_or_dropout_stays_only_in_training(is_training):
    def program(x, mean, variance):
        nn.functional.batch_norm(x, mean, variance, training=is_training)
        torch.native_dropout(x, 0.5, is_training)
        return x + 1

    graph = metatrace.trace(program, (torch.ones(3, 4), torch.ones(4), torch.ones(4)))
    kept = {node.op for node in graph.remove_dead_nodes().nodes} - {"aten.add.Tensor"}
    assert kept == ({"aten.batch_norm.default", "aten.native_dropout.default"} if is_training else set())


def test_an_onnx_model(tmp_path):
    text = """
    <ir_version: 8, opset_import: ["": 18]>
    model (float[n, 4] x, bool c) => (float[n, 4] y) {
      unused = Exp(x)
      noise = RandomNormalLike(x)
      y = If(c) <
        then_branch = a () => (float[n, 4] t) { idle = Neg(x)  t = Sin(x) },
        else_branch = b () => (float[n, 4] e) { e = Cos(x) }>
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    pruned = check_passes(metatrace.load(tmp_path / "m.onnx"), tmp_path).remove_dead_nodes()
    assert [op.split(".")[1] for op, *_ in calls(pruned.nodes)] == ["RandomNormalLike", "Sin", "Cos", "If"]
