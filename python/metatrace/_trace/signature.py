"""What an operator's schema says about its results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from . import private

_PLAIN = ("BoolType", "IntType", "FloatType", "ScalarTypeType")


class Signature:
    def __init__(self, op: private.Operator) -> None:
        schema = private.schema_of(op)
        self.op, self.name = op, str(op)
        self.parameters: list[str] = [parameter.name for parameter in schema.arguments]
        self.is_list: list[bool] = [isinstance(result.type, torch.ListType) for result in schema.returns]
        # A result that the schema declares a plain number, so that a formula there has to be frozen.
        self.is_plain: list[bool] = [result.real_type.kind() in _PLAIN for result in schema.returns]
        # For each result, the position of the argument that the operator has written to and returns.
        self.written: list[int | None] = [_written_argument(schema, result) for result in schema.returns]
        self.writes: bool = schema.is_mutable
        self.writes_data = self.writes and torch.Tag.inplace_view not in op.tags
        self.returns_view = not self.writes and any(result.alias_info for result in schema.returns)
        self.may_resize = torch.Tag.inplace_view in op.tags or any(parameter.is_out for parameter in schema.arguments)
        # It writes to its first argument without resizing it, and returns that alone.
        self.is_in_place = self.written == [0] and not self.may_resize and not self.is_list[0]
        self.asks_data = torch.Tag.data_dependent_output in op.tags
        self.is_one_tensor = [str(result.type) for result in schema.returns] == ["Tensor"] and not self.writes

    def argument(self, position: int, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        return args[position] if position < len(args) else kwargs.get(self.parameters[position])


def _written_argument(schema: Any, result: Any) -> int | None:
    if not (result.alias_info and result.alias_info.is_write):
        return None
    names = [parameter.alias_info and parameter.alias_info.before_set for parameter in schema.arguments]
    return names.index(result.alias_info.before_set)


# By id, since an operator hashes in Python, which is slow. Each keeps its operator alive.
_signatures: dict[int, Signature] = {}


def signature_of(op: private.Operator) -> Signature:
    return _signatures.get(key := id(op)) or _signatures.setdefault(key, Signature(op))
