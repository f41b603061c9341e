"""Rules for users' own operators."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

from . import _core

Rule = TypeVar("Rule", bound=Callable[..., Any])


def register_rule(op: Any) -> Callable[[Rule], Rule]:
    """A decorator that makes a function the rule of an operator, for the graphs that are made from then on.

    `op` is a PyTorch operator, or its schema: `"mylib::scale(Tensor x, float factor) -> Tensor"`. The function gets the
    arguments with a MetaTensor for each tensor, and returns the results likewise. It replaces any earlier rule.
    """
    if not isinstance(op, str):
        from ._trace import private

        op = str(private.schema_of(private.as_operator(op)))
    found = re.fullmatch(r"\s*(\w+)::(\w+)(?:\.(\w+))?(\(.*\S)\s*", op, flags=re.DOTALL)
    if not found:
        raise _core.InputError(f'{op!r} is not a schema such as "mylib::scale(Tensor x, float factor) -> Tensor"')
    space, name, overload, schema = found.groups()

    def register(rule: Rule) -> Rule:
        _core.register_rule(f"{space}.{name}.{overload or 'default'}", schema, rule)
        return rule

    return register
