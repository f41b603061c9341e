"""The parts of a graph. `_core` builds them through these names, with the fields in this order."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._core import NodeInfo

# A value is a MetaTensor, a number, a formula, a Container, None or an Unknown, and an argument is one of ten kinds.
# Which one is plain from the graph and not to a type checker, so both are annotated `Any`.


@dataclass(frozen=True, slots=True)
class Ref:
    """An argument that stands for the value of this name."""

    name: str

    def __repr__(self) -> str:
        return f"Ref({self.name!r})"


@dataclass(frozen=True, slots=True)
class Unknown:
    """A value that could not be inferred."""

    reason: str


@dataclass(frozen=True, slots=True)
class Container:
    """An ONNX sequence or optional. `present` is None unless it is optional.

    `items` has `(count, sizes)` for each run of like items. None is a size that varies, or sizes of unknown rank.
    """

    dtype: str
    sequence: bool
    present: Any
    items: tuple[tuple[Any, tuple[Any, ...] | None], ...]


@dataclass(frozen=True, slots=True)
class Weight:
    """An input that is not the user's: its kind, such as `parameter`, and its path in the module."""

    kind: str
    target: str


@dataclass(frozen=True, slots=True)
class OutputRole:
    """What an output is for, such as `buffer_mutation`, and the weight or input that it updates."""

    kind: str
    target: str


@dataclass(frozen=True, slots=True)
class Origin:
    """Why a guard is there, and the node that caused it, if one did."""

    reason: str
    node: NodeInfo | None = None


def names_in(args: Iterable[Any]) -> Iterator[str]:
    """The values that the arguments refer to, in order and with repeats."""
    for arg in args:
        if isinstance(arg, Ref):
            yield arg.name
        elif isinstance(arg, tuple):
            yield from names_in(arg)


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """One call of an operator. `returns` has a Ref for each result, or None for one that has no name.

    `phase` is `forward`, `backward` or `optimizer`.
    """

    name: str
    op: str
    args: Mapping[str, Any]
    returns: tuple[Ref | None, ...]
    module: str
    source: str
    phase: str = "forward"

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(names_in(self.args.values()))

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(names_in(self.returns))

    def __repr__(self) -> str:
        args = ", ".join(f"{key}={arg.name if isinstance(arg, Ref) else repr(arg)}" for key, arg in self.args.items())
        results = ", ".join(self.outputs)
        return f"<Node {results and results + ' = '}{self.op}({args})>"


@dataclass(frozen=True, slots=True, eq=False)
class Subgraph:
    """A graph that a node takes as an argument, such as a branch of `cond`. Its names are its own."""

    inputs: tuple[str, ...]
    returns: tuple[Any, ...]
    nodes: tuple[Node, ...]
    values: Mapping[str, Any]

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(names_in(self.returns))

    def __repr__(self) -> str:
        return f"<Subgraph ({', '.join(self.inputs)}) -> ({', '.join(self.outputs)}), {len(self.nodes)} nodes>"
