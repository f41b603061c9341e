"""CUDA's autocast. PyTorch, which is told of a CPU, would not apply it, so the tracer replays the casts that each
operator's definition gives."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._core import Unsupported
from . import devices, private, steps
from .composites import Call


class Autocast:
    def __init__(self) -> None:
        # Each weight is cast once, and its copy lives until the outermost region ends.
        self._weights: dict[torch.Tensor, torch.Tensor] = {}

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        try:
            with private.cuda_autocast_allowed(), private.wrapped(torch, "clear_autocast_cache", self._clear):
                yield
        finally:
            # PyTorch's own cache would keep proxies, if the trace runs inside a region.
            self._clear(torch.clear_autocast_cache)

    def apply(self, call: Call, listed_for: frozenset[str]) -> Any:
        """The result of an operator that autocast lists for these device types, or NotImplemented if none applies."""
        kinds = {devices.target_of(tensor.device).type for tensor in call.tensors()}
        if "cpu" in listed_for and torch.is_autocast_enabled("cpu"):
            if kinds == {"cpu"}:
                return call.resume()
            # PyTorch would take the other devices' stand-ins for the CPU.
            torch.set_autocast_enabled("cpu", False)
            try:
                return call.op(*call.args, **call.kwargs)
            finally:
                torch.set_autocast_enabled("cpu", True)
        if "cuda" in listed_for and "cuda" in kinds and torch.is_autocast_enabled("cuda"):
            casting = {
                kind: torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)
            }
            result = steps.replay(call.session, call.op, call.args, call.kwargs, casting, self._cached)
            if result is NotImplemented:
                raise Unsupported(f"what CUDA's autocast does to {call.op} is not known")
            return result
        return NotImplemented

    def _cached(self, tensor: torch.Tensor, cast: Callable[[], torch.Tensor]) -> torch.Tensor:
        if not tensor.is_leaf:
            return cast()
        if tensor not in self._weights:
            with torch.enable_grad():
                self._weights[tensor] = cast()
        return self._weights[tensor]

    def _clear(self, clear_own: Callable[[], None]) -> None:
        self._weights.clear()
        clear_own()
