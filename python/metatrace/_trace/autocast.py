"""Autocast. PyTorch, which is told of a CPU, would not apply CUDA's, nor any inside a kernel that does not run. There
the tracer replays the casts that the operator's definition gives."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch

from .._core import CastPolicy, Unsupported, find_definition, names_with_autocast
from . import devices, private, steps
from .composites import CLOSED, Call

_KINDS = ("cpu", "cuda")


class _Cast(NamedTuple):
    # The device types for which PyTorch has an autocast kernel, and those on which autocast changes the call.
    listed_for: frozenset[str]
    acts_on: frozenset[str]


def _kinds_with_policy(op: private.Operator) -> set[str]:
    definition = find_definition(str(op))
    policies = {"cpu": definition.cpu_autocast, "cuda": definition.cuda_autocast} if definition else {}
    return {kind for kind, policy in policies.items() if policy is not CastPolicy.NONE}


@cache
def cast_operators() -> dict[private.Operator, _Cast]:
    """A composite operator that PyTorch opens is left out, unless it is listed: autocast then acts on its steps."""
    operators = {op for kind in _KINDS for op in private.operators_with_kernel(f"Autocast{kind.upper()}")}
    operators |= set(filter(None, map(private.find_operator, names_with_autocast())))
    casts = {}
    for op in operators:
        listed = frozenset(kind for kind in _KINDS if private.has_kernel(op, f"Autocast{kind.upper()}"))
        is_closed = op.namespace == "aten" and (not private.is_composite(op) or op in CLOSED)
        if acts_on := listed | (_kinds_with_policy(op) if is_closed else set()):
            casts[op] = _Cast(listed, acts_on)
    return casts


class Autocast:
    def __init__(self) -> None:
        # Each weight is cast once, and its copy lives until the outermost region ends.
        self._weights: dict[torch.Tensor, torch.Tensor] = {}

    def apply(self, call: Call) -> Any:
        """The result of the call, or NotImplemented if autocast leaves it alone."""
        if not (cast := cast_operators().get(call.op)):
            return NotImplemented
        kinds = {devices.target_of(tensor.device).type for tensor in call.tensors()}
        if "cpu" in cast.listed_for and torch.is_autocast_enabled("cpu"):
            if kinds == {"cpu"}:
                return call.resume()
            # PyTorch would take the other devices' stand-ins for the CPU.
            torch.set_autocast_enabled("cpu", False)
            try:
                return call.op(*call.args, **call.kwargs)
            finally:
                torch.set_autocast_enabled("cpu", True)
        casting = {kind: torch.get_autocast_dtype(kind) for kind in _KINDS if torch.is_autocast_enabled(kind)}
        acting = cast.acts_on & kinds & casting.keys()
        if not acting:
            return NotImplemented
        result = steps.replay(call.session, call.op, call.args, call.kwargs, casting, self._cached)
        if result is NotImplemented and acting & cast.listed_for:
            raise Unsupported(f"what CUDA's autocast does to {call.op} is not known")
        return result

    def _cached(self, tensor: torch.Tensor, cast: Callable[[], torch.Tensor]) -> torch.Tensor:
        if not tensor.is_leaf:
            return cast()
        if tensor not in self._weights:
            with torch.enable_grad():
                self._weights[tensor] = cast()
        return self._weights[tensor]

    def clear(self, clear_own: Callable[[], None]) -> None:
        self._weights.clear()
        clear_own()
