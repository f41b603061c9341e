"""A table of a model's modules, with formulas."""

from __future__ import annotations

import collections
import copy
import html
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ._core import InputError, MetaTensor, SymInt, printable
from ._graph import Graph
from ._trace import trace

_HEADINGS = ("module", "output", "parameters", "activation bytes", "FLOPs")


@dataclass(frozen=True, slots=True)
class ModuleSummary:
    """The figures include the modules inside it, and all its calls."""

    # Empty for the model itself.
    path: str
    type: str
    # The sizes of each tensor that its first call returned.
    outputs: tuple[tuple[int | SymInt, ...], ...]
    # A tied weight counts once.
    parameters: int
    # Of the storages that its nodes make.
    activation_bytes: int | SymInt
    flops: int | SymInt


@dataclass(frozen=True, repr=False)
class Summary:
    """It prints as a table, and a notebook shows it as one."""

    rows: tuple[ModuleSummary, ...]
    graph: Graph
    # What limits the figures, a sentence each.
    notes: tuple[str, ...]

    def _cells(self) -> Iterator[tuple[str, ...]]:
        for row in self.rows:
            name = "  " * (row.path.count(".") + 1) + f"{row.path} ({row.type})" if row.path else row.type
            outputs = ", ".join(str(list(sizes)) for sizes in row.outputs[:2]) + (", ..." if row.outputs[2:] else "")
            counts = row.parameters, row.activation_bytes, row.flops
            yield (
                printable(name),
                outputs,
                *(f"{count:,}" if isinstance(count, int) else str(count) for count in counts),
            )

    def __repr__(self) -> str:
        rows = [_HEADINGS, *self._cells()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(map(format, row, (side + str(width) for side, width in zip("<<>>>", widths, strict=True))))
            for row in rows
        ]
        return "\n".join([*lines, *map(printable, self.notes)])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: tuple[str, ...]) -> str:
            sides = zip(cells, ("left", "left", "right", "right", "right"), strict=True)
            parts = (
                f'<{tag} style="text-align:{side};white-space:pre">{html.escape(cell)}</{tag}>' for cell, side in sides
            )
            return f"<tr>{''.join(parts)}</tr>"

        body = "".join(line("td", cells) for cells in self._cells())
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return f"<table><thead>{line('th', _HEADINGS)}</thead><tbody>{body}</tbody></table>{notes}"


def summary(
    model: Any,
    /,
    *args: Any,
    depth: int = 3,
    dynamic_shapes: Any = None,
    device: Any = None,
    branches: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> Summary:
    """Traces `model(*args, **kwargs)`, and lists the modules that it calls, down to that depth.

    Without `dynamic_shapes`, the first size of the first tensor is `batch`, wherever a tensor starts with it. Tensors
    and modules from `fake` keep their own symbols.
    """
    import torch

    from ._trace import private

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"summary takes a torch.nn.Module, not {type(model).__name__}")
    if depth < 0:
        raise InputError("the depth must be 0 or more")
    with private.suspended():
        found, shapes = _without_fakes(model, [*args, *kwargs.values()])
        model, values, fake_device = found
        outputs: dict[Any, list[list[str]]] = {}

        def note(module: Any, _: Any, result: Any) -> None:
            tensors = (leaf for leaf in private.pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor))
            outputs.setdefault(module, [[str(size) for size in tensor.shape] for tensor in tensors])

        with torch.nn.modules.module.register_module_forward_hook(note):
            named = dict(zip(kwargs, values[len(args) :], strict=True))
            dynamic = shapes if dynamic_shapes is None else dynamic_shapes
            graph = trace(
                model,
                values[: len(args)],
                named,
                dynamic_shapes=dynamic,
                device=device or fake_device,
                branches=branches,
            )
        return _summarise(model, graph, outputs, depth)


def _without_fakes(model: Any, values: list[Any]) -> tuple[tuple[Any, list[Any], Any], Any]:
    """The model and the arguments with meta tensors for any fake ones, their device, and the symbolic sizes."""
    import torch

    from ._trace import private
    from ._trace.numbers import Integer
    from ._trace.proxy import Proxy, at_example
    from ._trace.state import Snapshot

    items = list(Snapshot().add([model, values]))
    fakes = [item for item in items if type(item) is Proxy]
    twins: dict[int, Any] = {}
    for fake in fakes:
        tensor = fake._value.tensor
        sizes, strides = ([int(at_example(n)) for n in each] for each in (tensor.sizes, tensor.strides))
        twin = torch.empty_strided(sizes, strides, dtype=fake.dtype, device="meta")
        twins[id(fake)] = torch.nn.Parameter(twin, fake.requires_grad) if isinstance(fake, torch.nn.Parameter) else twin
    tensors = [leaf for leaf in private.pytree.tree_leaves(values) if isinstance(leaf, torch.Tensor) and leaf.dim()]

    def shape_of(leaf: Any) -> Any:
        if type(leaf) is Proxy:
            return {dim: str(size) for dim, size in enumerate(leaf._value.tensor.sizes) if not isinstance(size, int)}
        return (
            {0: "batch"} if any(leaf is tensor for tensor in tensors) and leaf.size(0) == tensors[0].size(0) else None
        )

    shapes = private.pytree.tree_map(shape_of, values)
    if not fakes:
        return (model, values, None), shapes
    real = {id(item): item for item in items if isinstance(item, torch.Tensor)}
    # A module keeps the sizes that it was made with, such as `in_features`.
    parse = fakes[0]._value.tensor.env.parse
    numbers = {id(item): int(at_example(parse(str(item)))) for item in items if type(item) is Integer}
    model, values = copy.deepcopy((model, values), real | twins | numbers)
    return (model, values, fakes[0]._value.tensor.device), shapes


def _summarise(model: Any, graph: Graph, outputs: dict[Any, list[list[str]]], depth: int) -> Summary:
    report = graph.memory()
    flops = {work.name: work.flops for work in report.by_node}
    seen = {
        graph.values[name].storage
        for name in (*graph.inputs, *graph.weights)
        if isinstance(graph.values[name], MetaTensor)
    }
    totals: dict[str, list[Any]] = collections.defaultdict(lambda: [0, 0])
    for node in graph.nodes:
        storages = {
            value.storage for name in node.outputs if isinstance(value := graph.values[name], MetaTensor)
        } - seen
        seen |= storages
        parts = node.module.split(".")[:depth] if node.module else []
        for count in range(len(parts) + 1):
            total = totals[".".join(parts[:count])]
            total[0] += sum(storage.nbytes for storage in storages)
            total[1] += flops.get(node.name, 0)

    def sizes_of(module: Any) -> tuple[tuple[Any, ...], ...]:
        return tuple(tuple(map(graph.env.parse, sizes)) for sizes in outputs.get(module, ()))

    rows = [
        ModuleSummary(
            path,
            type(module).__name__,
            sizes_of(module),
            sum(each.numel() for each in module.parameters()),
            *totals[path],
        )
        for path, module in model.named_modules()
        if (module in outputs or path in totals) and (path.count(".") < depth or not path)
    ]
    notes = [f"where {guard}" for guard in graph.guards] + [*graph.data_guards, *graph.assumptions]
    if not report.flops_is_complete or report.flops_is_upper_bound:
        notes.append(
            "the FLOPs are " + ("an upper bound" if report.flops_is_complete else "incomplete: see graph.memory()")
        )
    return Summary(tuple(rows), graph, tuple(notes))
