"""Walks an FX graph of ATen calls, and builds ours with the same names."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch.fx import GraphModule, Node

from .._core import Arg, Error, GraphBuilder, InputError, Target, Unsupported
from .._graph import Graph
from .._literals import LITERALS, literal
from .locations import innermost_module, source_of
from .sizes import NUMBERS, SYMBOLIC, Sizes


def attribute(node: Node) -> Any:
    """What a `get_attr` node stands for."""
    return functools.reduce(getattr, node.target.split("."), node.graph.owning_module)


def is_size_check(node: Node) -> bool:
    """`ExportedProgram.module()` starts with this call, whose guards we have from their source."""
    return bool(node.op == "call_module" and node.target == "_guards_fn")


def operator_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    return f"{target.__module__}.{getattr(target, '__name__', type(target).__name__)}"


def flattened(items: Any) -> Iterator[Any]:
    if isinstance(items, list):
        for item in items:
            yield from flattened(item)
    else:
        yield items


class Reader:
    """Add the top-level graph's inputs in order, and then call `finish`."""

    def __init__(self, inputs: Mapping[str, Any], ranges: Mapping[Any, Any], *, excludes_one: bool = False) -> None:
        self.builder = GraphBuilder()
        self.sizes = Sizes(self.builder, ranges, excludes_one=excludes_one)
        self.sizes.declare_inputs(inputs)
        self.is_grad_enabled = False
        # What each node stands for: a value, a literal, or a list of these.
        self.results: dict[Node, Any] = {}
        # The nodes whose results autograd keeps for a backward pass that comes after the graph.
        self.saved: set[Node] = set()
        self._storages: dict[int, int] = {}
        self._text = functools.cache(self.builder.text)
        self._positional_names = functools.cache(self.builder.positional_names)

    def add_input(self, node: Node, value: Any) -> None:
        """One that the trace made a constant is no input of ours."""
        if value is None or isinstance(value, int | float | str | torch.dtype):
            self.results[node] = self._argument(value)
            return
        try:
            self.results[node] = self.builder.add_input(node.name, self.sizes.record(value))
        except Error as error:
            raise Unsupported(f"the input {node.name} cannot be read: {error}") from None

    def add_stored(self, node: Node, value: Any, kind: str, target: str, stored: Any = None) -> None:
        """An input whose storage is known. `stored` is the tensor itself, which only says where it lives."""
        if isinstance(value, torch.Tensor):
            self.add_input(node, value)
        else:
            self.results[node] = self.builder.add_input(node.name, None)
        # A tensor subclass may wrap others, and then has no storage that means anything.
        if isinstance(stored, torch.Tensor) and not torch.utils._python_dispatch.is_traceable_wrapper_subclass(stored):
            storage = stored.untyped_storage()
            number = self._storages.setdefault(storage._cdata, len(self._storages))
            nbytes = storage.nbytes()
            self.builder.describe_weight(kind, target, number, nbytes if isinstance(nbytes, int) else 0)
        else:
            self.builder.describe_weight(kind, target, None, 0)

    def finish(
        self, module: GraphModule, target: Target, integer_in: Callable[[str], int | None] = lambda _: None
    ) -> Graph:
        """`integer_in` reads the constant with that target."""
        self.builder.set_target(target)
        outputs = self._body(module)
        if self.saved:
            self._drop_unsaved(module)
        self.builder.set_loop_literals(integer_in)
        return Graph(self.builder.finish(outputs))

    def _drop_unsaved(self, module: GraphModule) -> None:
        """Each after its last use."""
        self.builder.record_lifetimes()
        calls = [node for node in module.graph.nodes if node.op == "call_function" and node in self.results]
        kept = {id(value) for node in self.saved & set(calls) for value in flattened(self.results[node])}
        for value in flattened([self.results[node] for node in calls]):
            if value is not None and id(value) not in kept:
                self.builder.drop(value)

    def _body(self, module: GraphModule) -> list[Any]:
        """Adds the nodes to the open block, and returns its outputs."""
        for node in module.graph.nodes:
            if node.op == "output":
                return list(flattened(self._argument(torch.utils._pytree.tree_leaves(node.args[0]))))
            if node.op in ("placeholder", "get_attr") or is_size_check(node):
                continue
            if node.op != "call_function":
                raise Unsupported(f"the node {node.name} is a {node.op}, and not a call of an operator")
            if node.target is operator.getitem and isinstance(self.results.get(node.args[0]), list):
                self.results[node] = self.results[node.args[0]][node.args[1]]
            elif node.target is torch._C._set_grad_enabled:
                self.is_grad_enabled = node.args[0]
            else:
                self._add_call(node)
        raise InputError("the graph has no output node")

    def _add_call(self, node: Node) -> None:
        schema = node.target._schema if isinstance(node.target, torch._ops.OpOverload) else None
        names = [parameter.name for parameter in schema.arguments] if schema else []
        if schema:  # A release of PyTorch may rename a parameter, but cannot move it.
            ours = self._positional_names(operator_name(node.target))
            names[: len(ours)] = ours
        names += [""] * (len(node.args) - len(names))
        arguments = []
        for name, given in (*zip(names, node.args, strict=False), *node.kwargs.items()):
            try:
                arguments.append((name, self._argument(given)))
            except Error as error:  # No rule takes an argument of this name, so the node is left without one.
                arguments += [(name, None), ("unreadable", str(error))]

        unnamed = [None] * len(schema.returns) if schema else []
        self.results[node] = self._define(node.name, node.meta.get("val", unnamed), [node])
        self.builder.add_node(
            operator_name(node.target),
            arguments,
            [] if schema and not unnamed else flattened(self.results[node]),
            self._text(innermost_module(node)),
            self._text(source_of(node)),
            self.is_grad_enabled,
        )

    def _define(self, name: str, value: Any, holders: list[Node]) -> Any:
        """A result is named after the first of the nodes that hold it, which for an item of a list are `getitem`s."""
        name = holders[0].name if holders else name
        if isinstance(value, list | tuple):
            takers: dict[int, list[Node]] = {}
            for user in (user for holder in holders for user in holder.users if user.target is operator.getitem):
                if isinstance(user.args[1], int):
                    takers.setdefault(user.args[1] % len(value), []).append(user)
            return [self._define(f"{name}_unused_{i}", item, takers.get(i, [])) for i, item in enumerate(value)]
        if value is None and not any(holder.users for holder in holders):
            return None
        return self.builder.add_value(name, self._record(value))

    def _record(self, value: Any) -> int | None:
        """A value needs none unless its operator has no rule."""
        with suppress(Error):
            return self.sizes.record(value, may_be_mapped=True)
        return None

    def _argument(self, given: Any) -> Any:
        if isinstance(given, Node):
            return self.results[given] if given in self.results else self._subgraph(attribute(given))
        if isinstance(given, list | tuple):
            return [self._argument(item) for item in given]
        if isinstance(given, dict):
            return [[str(key), self._argument(item)] for key, item in given.items()]
        if isinstance(given, int) and not -(2**63) <= given < 2**63:
            raise Unsupported("an integer beyond 64 bits")
        if isinstance(given, SYMBOLIC):
            return self.sizes.formula(given)
        if given is None or isinstance(given, (*NUMBERS, complex, str)):
            return given
        if type(given) in LITERALS:
            return literal(given)
        if isinstance(given, torch._ops.OperatorBase):
            return operator_name(given)
        raise Unsupported(f"an argument of the type {type(given).__name__}")

    def _subgraph(self, module: Any) -> Arg:
        if not isinstance(module, GraphModule):
            raise Unsupported(f"an argument of the type {type(module).__name__}")
        block, outputs = self.builder.begin_block(), []
        try:
            for node in module.graph.find_nodes(op="placeholder"):
                self.results[node] = self.builder.add_input(node.name, self._record(node.meta.get("val")))
            outputs = self._body(module)
        finally:
            self.builder.end_block(outputs)
        return block
