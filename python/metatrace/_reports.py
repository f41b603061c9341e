"""What the analyses answer. Each report prints as its command does, and `to_json` gives that command's JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ._core import SymInt

# The text, the JSON, and the formulas that the JSON holds as strings.
Rendered = tuple[str, str, tuple[int | SymInt, ...]]


class Report:
    def __init__(self, rendered: Rendered) -> None:
        self._text, self._json, self._formulas = rendered
        # Without a hook in Python, Ctrl-C would wait for the whole parse.
        self._fields: dict[str, Any] = json.loads(self._json, object_hook=lambda fields: fields)

    def to_json(self) -> str:
        return self._json

    def __str__(self) -> str:
        return self._text.rstrip("\n")

    __repr__ = __str__


@dataclass(frozen=True, slots=True)
class LiveTensor:
    value: str
    bytes: int
    kind: str
    module: str
    source: str


@dataclass(frozen=True, slots=True)
class ModuleShare:
    bytes: int
    flops: int


class MemoryReport(Report):
    """Three formulas, and what fills the peak at `sizes`, which are the example's for any symbol that is left."""

    def __init__(self, rendered: Rendered) -> None:
        super().__init__(rendered)
        fields, peak = self._fields, self._fields["peak"]
        self.weight_bytes, self.peak_bytes, self.flops = self._formulas
        self.peak_is_upper_bound: bool = fields["peak_is_upper_bound"]
        self.flops_is_upper_bound: bool = fields["flops_is_upper_bound"]
        self.is_complete: bool = fields["is_complete"]
        self.not_counted: tuple[str, ...] = tuple(fields["not_counted"])
        self.sizes: Mapping[str, int] = peak["sizes"]
        self.by_kind: Mapping[str, int] = peak["by_kind"]
        self.by_module = {path: ModuleShare(**share) for path, share in peak["by_module"].items()}
        self.largest = tuple(LiveTensor(*map(entry.get, LiveTensor.__match_args__)) for entry in peak["largest"])


@dataclass(frozen=True, slots=True)
class FitPoint:
    """`limit` says what stops the last size from growing: `budget`, `guards` or `none`."""

    sizes: Mapping[str, int]
    peak_bytes: int
    limit: str


class FitReport(Report):
    """`points` is the one answer, or with two symbols the frontier. The report is false if nothing fits."""

    def __init__(self, rendered: Rendered) -> None:
        super().__init__(rendered)
        fields = self._fields
        self.budget: int = fields["budget"]
        self.symbols: tuple[str, ...] = tuple(fields["symbols"])
        self.points = tuple(FitPoint(**point) for point in fields["points"])
        self.smallest: FitPoint | None = fields["smallest"] and FitPoint(**fields["smallest"])
        self.peak_is_upper_bound: bool = fields["peak_is_upper_bound"]
        self.is_complete: bool = fields["is_complete"]
        self.is_exhaustive: bool = fields["is_exhaustive"]
        self.not_counted: tuple[str, ...] = tuple(fields["not_counted"])

    def __bool__(self) -> bool:
        return bool(self.points)


@dataclass(frozen=True, slots=True)
class Buffer:
    """A storage: the values that alias it, and the steps from `first` to `last` in which it is live."""

    values: tuple[str, ...]
    kind: str
    bytes: int | SymInt
    is_upper_bound: bool
    first: int
    last: int
    offset: int | None


@dataclass(frozen=True, slots=True)
class Plan:
    arena_bytes: int
    peak_bytes: int
    waste_bytes: int


class BufferReport(Report):
    """`mutated_inputs` says of each whether it is certain. There is a `plan` only if every size is a number."""

    def __init__(self, rendered: Rendered) -> None:
        super().__init__(rendered)
        fields = self._fields
        self.steps: tuple[str, ...] = tuple(fields["steps"])
        self.storages = tuple(
            Buffer(**entry | {"values": tuple(entry["values"]), "bytes": formula})
            for entry, formula in zip(fields["storages"], self._formulas, strict=True)
        )
        self.mutated_inputs: Mapping[str, bool] = {row["input"]: row["is_certain"] for row in fields["mutated_inputs"]}
        self.output_aliases: tuple[tuple[str, str], ...] = tuple(
            (row["output"], row["input"]) for row in fields["output_aliases"]
        )
        self.plan: Plan | None = fields["plan"] and Plan(**fields["plan"])
        self.is_complete: bool = fields["is_complete"]


@dataclass(frozen=True, slots=True)
class Cause:
    """A node, with a parameter, a value and its type for each operand."""

    name: str
    op: str
    module: str
    source: str
    operands: tuple[tuple[str, str, str], ...]


@dataclass(frozen=True, slots=True)
class Derivation:
    """Where a formula first appears. An input of the graph has no `node`, and an integer no `dim`."""

    formula: int | SymInt
    value: str
    dim: int | None
    node: Cause | None


@dataclass(frozen=True, slots=True)
class GuardCause:
    """`effect` is `freezes`, `bounds` or `restricts`."""

    condition: str
    is_layout: bool
    effect: str
    reason: str
    node: Cause | None


def _cause(entry: dict[str, Any]) -> Cause | None:
    operands = tuple((row["parameter"], row["value"], row["type"]) for row in entry["operands"])
    return Cause(**entry["node"], operands=operands) if entry["node"] else None


class Explanation(Report):
    """`sizes` has the history of each of a value's sizes, and `guards` those on the symbols involved."""

    def __init__(self, rendered: Rendered) -> None:
        super().__init__(rendered)
        formulas = iter(self._formulas)
        self.sizes = tuple(
            tuple(Derivation(next(formulas), step["value"], step["dim"], _cause(step)) for step in steps)
            for steps in self._fields["sizes"]
        )
        self.symbols: tuple[str, ...] = tuple(self._fields["symbols"])
        self.guards = tuple(
            GuardCause(row["condition"], row["is_layout"], row["effect"], row["reason"], _cause(row))
            for row in self._fields["guards"]
        )


class Diagnosis(Report):
    """Why sizes are refused. Each of `nearest` is legal, and can be given to `with_inputs`."""

    def __init__(self, rendered: Rendered) -> None:
        super().__init__(rendered)
        self.error: str = self._fields["error"]
        self.failing_node: str | None = self._fields["failing_node"]
        self.nearest: tuple[Mapping[str, tuple[int | str | None, ...]], ...] = tuple(
            {name: tuple(sizes) for name, sizes in inputs.items()} for inputs in self._fields["nearest"]
        )
