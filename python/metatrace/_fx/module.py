"""Reads a GraphModule that has no signature: one from `make_fx`, AOTAutograd or Dynamo."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._core import InputError, Target
from .._graph import Graph
from .locations import dotted
from .lowering import lowered
from .reader import Reader, attribute, is_size_check
from .sizes import NUMBERS, SYMBOLIC, sizes_of


def read_module(module: GraphModule, target: Target) -> Graph:
    placeholders = module.graph.find_nodes(op="placeholder")
    examples = {node.name: example_of(node) for node in placeholders}
    shape_env = shape_env_of(examples)
    is_dynamos = any("example_value" in node.meta and "val" not in node.meta for node in module.graph.nodes)
    reader = Reader(examples, shape_env.var_to_range if shape_env else {}, excludes_one=is_dynamos)
    for guard in shape_env.guards if shape_env else ():
        if reader.sizes.are_declared(condition := shape_env.replace(guard.expr)):
            reader.sizes.require(condition)

    for node in placeholders:
        add_placeholder(reader, node, examples[node.name])
    if not all(map(is_recorded_operator, module.graph.nodes)):
        reader.is_grad_enabled = is_dynamos and torch.is_grad_enabled()
        module = lower(reader, module, examples)
    add_attributes(reader, module)
    return reader.finish(module, target)


def lower(reader: Reader, module: GraphModule, examples: dict[str, Any]) -> GraphModule:
    """The graph in ATen calls. Its inputs stand for the original's, which the reader has, and for the weights."""
    weights = weights_of(module)
    result, reader.saved = lowered(module, list(examples.values()), weights, reader.is_grad_enabled)
    for node in result.graph.nodes:
        while node.name in examples:
            node._rename(f"{node.name}_1")
    inputs = result.graph.find_nodes(op="placeholder")
    for node, original in zip(inputs, module.graph.find_nodes(op="placeholder"), strict=False):
        reader.results[node] = reader.results[original]
    for node, (target, tensor) in zip(inputs[len(examples) :], weights.items(), strict=True):
        node._rename("p_" + target)
        reader.add_stored(node, tensor, kind_of(module, target, tensor), target, tensor)
    return result


def weights_of(module: GraphModule) -> dict[str, torch.Tensor]:
    """The tensors that the graph fetches, and those of the modules that it calls."""
    weights = {}
    for node in module.graph.nodes:
        if node.op == "get_attr" and isinstance(tensor := attribute(node), torch.Tensor):
            weights[node.target] = tensor
        elif node.op == "call_module":
            weights.update(attribute(node).named_parameters(node.target, remove_duplicate=False))
            weights.update(attribute(node).named_buffers(node.target, remove_duplicate=False))
    return weights


def kind_of(module: GraphModule, target: str, tensor: torch.Tensor) -> str:
    if isinstance(tensor, torch.nn.Parameter):
        return "parameter"
    path, _, name = target.rpartition(".")
    # FX keeps its constants among the buffers.
    is_buffer = name in module.get_submodule(path)._buffers and not name.startswith("_tensor_constant")
    return "buffer" if is_buffer else "constant"


def example_of(node: Node) -> Any:
    value = node.meta.get("val", node.meta.get("example_value"))
    if value is None and node.users:
        raise InputError(
            f"the graph does not say what its input {node.name} is: give it example arguments, as in "
            "metatrace.trace(graph, (x,))"
        )
    # `make_fx` detaches the example, and notes beside it what the input was.
    if getattr(node.meta.get("tensor_meta"), "requires_grad", False) and not value.requires_grad:
        return value.detach().requires_grad_()
    return value


def shape_env_of(examples: dict[str, Any]) -> Any:
    sizes = (size for value in examples.values() for _, _, size in sizes_of(value))
    return next((size.node.shape_env for size in sizes if isinstance(size, SYMBOLIC)), None)


def is_recorded_operator(node: Node) -> bool:
    """Whether the reader can take the node as it is."""
    if not node.op.startswith("call_") or is_size_check(node) or node.target is torch._C._set_grad_enabled:
        return True
    if isinstance(node.target, torch._ops.OperatorBase):
        return "val" in node.meta or not (node.users or "example_value" in node.meta)
    if node.target is operator.getitem:
        return isinstance(node.args[0].meta.get("val"), list | tuple)
    return isinstance(node.meta.get("val"), NUMBERS) and all(
        isinstance(operand.meta.get("val"), NUMBERS) for operand in node.all_input_nodes
    )


def add_placeholder(reader: Reader, node: Node, value: Any) -> None:
    """Dynamo passes a module's weights as arguments, and says where it found each."""
    source = node._dynamo_source.name if getattr(node, "_dynamo_source", None) else ""
    if isinstance(value, torch.nn.Parameter):
        reader.add_stored(node, value, "parameter", dotted(source), value)
    elif isinstance(value, torch.Tensor) and "._buffers[" in source:
        reader.add_stored(node, value, "buffer", dotted(source), value)
    elif isinstance(value, torch.Tensor):
        reader.add_stored(node, value, "user", "", value)
    else:
        reader.add_input(node, value)


def add_attributes(reader: Reader, module: GraphModule) -> None:
    """The tensors that the graph takes from its module. Nodes that fetch the same one stand for one input."""
    first: dict[str, Node] = {}
    for node in module.graph.nodes:
        if node.op != "get_attr" or not isinstance(tensor := attribute(node), torch.Tensor):
            continue
        if first.setdefault(node.target, node) is node:
            reader.add_stored(node, tensor, kind_of(module, node.target, tensor), node.target, tensor)
        reader.results[node] = reader.results[first[node.target]]
