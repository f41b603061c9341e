"""The numbers that a script takes out of tensors to log them, or to keep its best model."""

from __future__ import annotations

import operator
from typing import Any

import torch

from ..._core import History, ShapeError, Slot
from .. import private
from .calls import data_symbols, read_call

ASSUMPTION = "a float that comes from data is 1 here, and an integer is 0, or 1 if it counts matches"
# With 0, a loss would seem to have converged.
_FLOAT = 1
_COMPARISONS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
_KEEP_COUNTS = frozenset(("sum", "add", "add_", "to", "_to_copy", "detach", "view", "reshape", "contiguous", "slice"))


@private.dispatch_off()
def filled(sizes: list[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.full(sizes, _FLOAT if dtype.is_floating_point else 0, dtype=dtype, device="cpu")


def _counts_matches(history: History, tensor: int) -> bool:
    """As an accuracy does. With 0, no model would ever be the best so far."""
    pending, seen = [tensor], {tensor}
    while pending:
        call = None if (maker := history.maker(pending.pop())) is None else read_call(history, maker)
        operands = [arg.index for arg in call.args.values() if isinstance(arg, Slot)] if call else []
        if call and call.name == "eq" and len(operands) == 2:
            return True
        if call and call.name in _KEEP_COUNTS:
            pending += [operand for operand in operands if operand not in seen]
            seen.update(operands)
    return False


def _number_in(history: History, tensor: int) -> Any:
    if "float" in history.result(tensor).dtype:
        return _FLOAT
    call = None if (maker := history.maker(tensor)) is None else read_call(history, maker)
    if call is None or call.name not in _COMPARISONS:
        return int(history.result(tensor).dtype != "bool" and _counts_matches(history, tensor))
    sides = [_number_in(history, side.index) if isinstance(side, Slot) else side for side in call.args.values()]
    return int(_COMPARISONS[call.name](*(side if isinstance(side, int | float) else _FLOAT for side in sides)))


def value_of(history: History, formula: Any) -> Any:
    """None if the formula has a size that depends on data, since that is memory."""
    numbers = history.examples()
    for name, _, maker, _ in data_symbols(history, formula):
        call = None if maker is None else read_call(history, maker)
        if call is None or call.name not in ("item", "_local_scalar_dense"):
            return None
        numbers[name] = _number_in(history, call.args["self"].index)
    try:
        return formula.evaluate(**numbers)
    except ShapeError:
        return None
