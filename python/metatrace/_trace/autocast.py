"""CUDA's autocast. PyTorch, which is told of a CPU, would not apply it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._core import CastPolicy, ShapeError, Unsupported, builtin_definition
from . import devices, private
from .composites import Call
from .proxy import is_on_cuda
from .signature import signature_of


@contextlib.contextmanager
def _switched_off(kind: str) -> Iterator[None]:
    torch.set_autocast_enabled(kind, False)
    try:
        yield
    finally:
        torch.set_autocast_enabled(kind, True)


def _is_eligible(value: Any) -> bool:
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype != torch.float64
    return is_float and is_on_cuda(value)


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
            with _switched_off("cpu"):
                return call.op(*call.args, **call.kwargs)
        if "cuda" in listed_for and "cuda" in kinds and torch.is_autocast_enabled("cuda"):
            with _switched_off("cuda"):
                args, kwargs = self._cast_arguments(call)
                return call.op(*args, **kwargs)
        return NotImplemented

    def _cast_arguments(self, call: Call) -> tuple[Any, dict[str, Any]]:
        signature = signature_of(call.op)
        definition = builtin_definition(signature.name)
        match definition and definition.cuda_autocast:
            case CastPolicy.LOWER:
                dtype = torch.get_autocast_dtype("cuda")
            case CastPolicy.FLOAT32:
                dtype = torch.float32
            case CastPolicy.WIDEST:
                is_wide = any(_is_eligible(tensor) and tensor.dtype == torch.float32 for tensor in call.tensors())
                dtype = torch.float32 if is_wide else torch.get_autocast_dtype("cuda")
            case CastPolicy.FLOAT32_RESULT:
                position = signature.parameters.index("dtype")
                if _is_eligible(call.args[0]) and signature.argument(position, call.args, call.kwargs) is None:
                    return call.args[:position], call.kwargs | {"dtype": torch.float32}
                return call.args, call.kwargs
            case CastPolicy.REFUSED:
                raise ShapeError(f"CUDA's autocast refuses {call.op}")
            case _:
                raise Unsupported(f"what CUDA's autocast does to {call.op} is not known")
        return private.pytree.tree_map(lambda value: self._cast(value, dtype), (call.args, call.kwargs))  # type: ignore[no-any-return]

    def _cast(self, value: Any, dtype: torch.dtype) -> Any:
        if not _is_eligible(value) or value.dtype == dtype:
            return value
        is_weight = value.dtype == torch.float32 and value.requires_grad and value.is_leaf
        if not (is_weight and torch.is_autocast_cache_enabled()) or torch.is_inference_mode_enabled():
            return value.to(dtype)
        if value not in self._weights:
            with torch.enable_grad():
                self._weights[value] = value.to(dtype)
        return self._weights[value]

    def _clear(self, clear_own: Callable[[], None]) -> None:
        self._weights.clear()
        clear_own()
