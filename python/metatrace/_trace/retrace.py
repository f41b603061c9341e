"""Traces a program again, for a question about sizes that its graph's guards exclude."""

from __future__ import annotations

import bisect
import re
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from .._core import Inference, MetaTensor, SymInt
from .._graph import Graph
from .run import Program, run
from .state import Modes

_LARGEST_SIZE = 2**40


class Retracer:
    """It serves one question."""

    def __init__(self, program: Program, modes: Modes, first: Inference) -> None:
        self._program, self._modes, self._first = program, modes, Graph(first)
        # The graphs refer to the rules that these own.
        self._made: list[Inference] = []

    def __call__(self, inputs: Mapping[str, Sequence[Any]]) -> Inference | None:
        """With the sizes that `inputs` fixes as the example. None if the program fails there, or has changed."""
        if (examples := self._examples(inputs)) is None:
            return self._first._inference
        traced = self._run(lambda formula: _evaluated(self._first.env.parse(formula), examples))
        # The example's data is stretched to the new sizes, which must not change what it means.
        if not traced or not set(traced.remarks("data_guard")) <= set(self._first.data_guards) or self._has_changed:
            return None
        self._made.append(traced)
        return traced

    @cached_property
    def _has_changed(self) -> bool:
        """The model may have been trained, moved or edited since."""
        again = self._run(None)
        return again is None or again.saved_text() != self._first._inference.saved_text()

    def _run(self, resize: Any) -> Inference | None:
        try:
            with self._modes.applied(), warnings.catch_warnings(action="ignore"):
                return run(self._program, resize)
        except Exception:  # A program may refuse sizes in any way.
            return None

    def _examples(self, inputs: Mapping[str, Sequence[Any]]) -> dict[str, int] | None:
        """None if they are the first trace's."""
        first = {name: symbol.example for name, symbol in self._first.symbols.items() if symbol.example is not None}
        wanted: list[tuple[SymInt, int]] = []
        for name in inputs.keys() & set(self._first.inputs):
            value = self._first.values[name]
            pairs = zip(value.sizes if isinstance(value, MetaTensor) else [value], inputs[name], strict=False)
            wanted += [(formula, size) for formula, size in pairs if isinstance(formula, SymInt) and type(size) is int]
        fixed = {str(formula): size for formula, size in wanted if str(formula) in first}
        for formula, size in wanted:
            if unknown := sorted((first.keys() - fixed.keys()) & set(re.findall(r"\w+", str(formula)))):
                fixed[unknown[0]] = _solved(formula, size, unknown[0], first | fixed)
        return None if first | fixed == first else first | fixed


def _evaluated(formula: Any, examples: Mapping[str, int]) -> int:
    return formula if isinstance(formula, int) else formula.evaluate(**examples)


def _solved(formula: SymInt, size: int, name: str, others: dict[str, int]) -> int:
    """An input's size grows with each of its symbols."""
    return bisect.bisect_left(range(_LARGEST_SIZE), size, key=lambda value: formula.evaluate(**others | {name: value}))
