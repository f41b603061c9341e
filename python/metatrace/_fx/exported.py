"""Reads an ExportedProgram as a `.pt2` of it would be read."""

from __future__ import annotations

from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from .._core import GuardedInputs, InputError, Target, enforced_minimum
from .._graph import Graph
from .reader import Reader
from .sizes import Sizes, integer, sizes_of


def read_exported(program: ExportedProgram, target: Target) -> Graph:
    signature = program.graph_signature
    placeholders = program.graph.find_nodes(op="placeholder")
    reader = Reader({node.name: node.meta.get("val") for node in placeholders}, program.range_constraints)
    stored = {**program.state_dict, **program.constants}
    user_inputs = []
    for node, spec in zip(placeholders, signature.input_specs, strict=True):
        kind, value = spec.kind.name.lower(), node.meta.get("val")
        if kind == "user_input":
            reader.add_input(node, value)
            user_inputs.append(value)
        else:
            kind = kind if kind in ("parameter", "buffer") else "constant"
            reader.add_stored(node, value, kind, spec.target or "", stored.get(spec.target))
            if kind == "buffer" and not spec.persistent:
                reader.builder.mark_transient()
    for spec in signature.output_specs:
        reader.builder.add_output_role(spec.kind.name.lower(), spec.target or "")
    require_derived_ranges(program, reader.sizes)
    require_guards(program, user_inputs, reader.sizes)
    return reader.finish(program.graph_module, target, lambda name: integer_in(stored.get(name)))


def integer_in(constant: Any) -> int | None:
    has_data = isinstance(constant, torch.Tensor) and not constant.is_meta and not is_fake(constant)
    return int(constant) if has_data else None


def require_derived_ranges(program: ExportedProgram, sizes: Sizes) -> None:
    """Those of formulas such as `2*s0`."""
    for size, bounds in program.range_constraints.items():
        if size.is_Symbol or not sizes.are_declared(size):
            continue
        if (lower := integer(bounds.lower)) is not None:
            sizes.require(size >= enforced_minimum(lower))
        if integer(bounds.upper) is not None:
            sizes.require(size <= bounds.upper)


def require_guards(program: ExportedProgram, user_inputs: list[Any], sizes: Sizes) -> None:
    """They are text, which reaches a size through the caller's arguments: `L['cache'].keys[0].size()[2] != 1`."""
    if not program._guards_code:
        return
    inputs = guarded_inputs(program)
    known = {
        (position, accessor): size
        for position, value in enumerate(user_inputs)
        for _, accessor, size in sizes_of(value)
    }

    def resolve(name: str) -> Any:
        if (found := inputs.find(name)) is None or found not in known:
            raise InputError(f"{name} is not a size of an input")
        return sizes.formula(known[found])

    for guard in program._guards_code:
        sizes.require_text(guard, resolve)


def guarded_inputs(program: ExportedProgram) -> GuardedInputs:
    call = program.module_call_graph[0].signature
    inputs, positions = GuardedInputs(), range(call.in_spec.num_leaves)
    for position in positions:
        inputs.add(["flat_args", str(position)], position)
    args, kwargs = pytree.tree_unflatten(positions, call.in_spec)
    for name, tree in zip(call.forward_arg_names or (), [*args, *kwargs.values()], strict=False):
        for path, position in pytree.tree_leaves_with_path(tree):
            inputs.add([name, *map(step_of, path)], position)
    return inputs


def step_of(entry: Any) -> str:
    if isinstance(entry, pytree.MappingKey):
        return str(entry.key)
    return str(entry).strip(".[]")
