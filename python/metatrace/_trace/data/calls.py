"""Recorded calls, as the two ways of finding a tensor's elements read them."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._core import Formula, History
from .. import devices

# Of these arguments only the sizes and the dtype matter.
_MODELS = dict.fromkeys(("type_as", "expand_as", "view_as", "reshape_as", "to"), "other")


class Call(NamedTuple):
    number: int
    op: str
    # Without the namespace and the overload.
    name: str
    # By name. There are none if no rule says what the call does.
    args: dict[str, Any]
    keywords: set[str]
    results: list[int]
    is_random: bool

    def ignores_data_of(self, parameter: str) -> bool:
        is_factory = self.name.endswith("_like") or self.name.startswith("new_")
        return parameter == ("self" if is_factory else _MODELS.get(self.name))


def read_call(history: History, number: int) -> Call:
    op, triples, results, is_random = history.call(number, devices.constant)
    args = {name: value for name, _, value in triples or ()}
    keywords = {name for name, is_keyword, _ in triples or () if is_keyword}
    return Call(number, op, op.split(".")[1], args, keywords, results, is_random)


def data_symbols(history: History, item: Any) -> list[Any]:
    """Those of `History.symbols_in` that depend on data. A plain number has none."""
    return [symbol for symbol in history.symbols_in(item) if symbol[1]] if isinstance(item, Formula) else []
