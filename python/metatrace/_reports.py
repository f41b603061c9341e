"""What the analyses answer. Each report prints as its command does, and `to_json` gives that command's JSON.

A report's attributes are the fields of that JSON. They come from its base class in `_core`, which makes them from the
one description that the JSON and its schema are made from. Only conveniences are written here.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from . import _core

# The text, the JSON and the fields.
Rendered = tuple[str, str, dict[str, Any]]


class Report:
    def __init__(self, rendered: Rendered) -> None:
        self._text, self._json, fields = rendered
        vars(self).update(fields)

    def to_json(self) -> str:
        return self._json

    def __str__(self) -> str:
        return self._text.rstrip("\n")

    __repr__ = __str__


def truth_of(answer: bool | None, question: str, why_unknown: str | None) -> bool:
    """An unknown answer must pass neither `if report` nor `if not report`."""
    if answer is None:
        raise _core.Unsupported(f"whether {question} is unknown, because {why_unknown}")
    return answer


def warn(sentences: Iterable[str], stacklevel: int = 3) -> None:
    """For what a command prints on standard error. By default it is charged to the caller's caller."""
    for sentence in sentences:
        warnings.warn(sentence, stacklevel=stacklevel)


class MemoryReport(Report, _core.MemoryReport):
    """Three formulas, and what fills the peak. The properties here are short for those of `peak`."""

    @property
    def sizes(self) -> Mapping[str, int]:
        return self.peak.sizes

    @property
    def by_kind(self) -> Mapping[str, int]:
        return self.peak.by_kind

    @property
    def by_module(self) -> Mapping[str, _core.ModuleShare]:
        return self.peak.by_module

    @property
    def largest(self) -> tuple[_core.LiveTensor, ...]:
        return self.peak.largest


class FitReport(Report, _core.FitReport):
    """`points` is the one answer, or with two symbols the frontier.

    The report is true if something fits, and false if nothing does. If `fits` is None, testing it raises Unsupported.
    """

    def __bool__(self) -> bool:
        return truth_of(self.fits, "it fits", self.why_unknown)


class CheckReport(Report, _core.CheckReport):
    """The report is true if the model holds, and false if not. If `holds` is None, testing it raises Unsupported."""

    def __bool__(self) -> bool:
        return truth_of(self.holds, "the model holds", self.why_unknown)


class SweepReport(Report, _core.SweepReport):
    """`rows` has the legality, the peak and the FLOPs at each choice of sizes."""

    def __init__(self, rendered: Rendered, csv: str) -> None:
        super().__init__(rendered)
        self._csv = csv

    def to_csv(self) -> str:
        return self._csv


class BufferReport(Report, _core.BufferReport):
    """There is a `plan` only if every size is a number."""


class Explanation(Report, _core.Explanation):
    """Where a value's sizes, the symbols involved and the guards on them come from."""


class Diagnosis(Report, _core.Diagnosis):
    """Why sizes are refused. Each of `nearest` is legal, and can be given to `with_inputs`."""


class Coverage(Report, _core.Coverage):
    """`uses` has each operator of a graph. The report is true if every node can be inferred."""

    def __bool__(self) -> bool:
        return self.is_complete


class OperatorList(Report, _core.OperatorList):
    """`operators` has the name and the schema of each."""


def operators() -> OperatorList:
    """Every operator that can be inferred, with those of `register_rule`. It is `meta-trace ops`."""
    return OperatorList(_core.operators())


def call(request: Mapping[str, Any], *, gpu: str | None = None, torch: str | None = None) -> dict[str, Any]:
    """Answers one request of `meta-trace call`, also with the rules of `register_rule`. Both are JSON as dicts."""
    answer: dict[str, Any] = json.loads(_core.call(json.dumps(dict(request)), gpu or "", torch or ""))
    return answer


def json_schema(command: str = "") -> dict[str, Any]:
    """The JSON Schema of what a command such as `"memory"` or `"checkpoint list"` prints, or of all of them."""
    schema: dict[str, Any] = json.loads(_core.json_schema(command))
    return schema
