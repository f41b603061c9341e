"""PyTorch's dtypes, devices, layouts and memory formats as arguments of operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from ._core import Arg, InputError, Unsupported

LITERALS: dict[type, Callable[[Any], Arg]] = {
    torch.dtype: Arg.dtype,
    torch.device: Arg.device,
    torch.layout: Arg.layout,
    torch.memory_format: Arg.memory_format,
}


@cache
def literal(constant: torch.dtype | torch.device | torch.layout | torch.memory_format) -> Arg:
    try:
        return LITERALS[type(constant)](constant)
    except InputError:
        raise Unsupported(f"{str(constant).removeprefix('torch.')} is not supported") from None
