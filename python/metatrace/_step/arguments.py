"""The arguments of a model, from descriptions such as `input_ids=int64[batch,seq]`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .._core import InputError

_DESCRIPTION = re.compile(r"\s*(\w+)\s*=\s*(\w+)\s*\[([^]]*)]\s*")


@dataclass
class Arguments:
    values: dict[str, Any] = field(default_factory=dict)
    dynamic_shapes: dict[str, Any] = field(default_factory=dict)


def parse(descriptions: Sequence[str]) -> Arguments:
    """The first name is taken for a batch, with an example of 2. Others get an example that convolutions can shrink."""
    arguments, examples = Arguments(), dict[str, int]()
    for text in descriptions:
        found = _DESCRIPTION.fullmatch(text)
        sizes = [size.strip() for size in found[3].split(",") if size.strip()] if found else []
        dtype = getattr(torch, found[2], None) if found else None
        if not found or not isinstance(dtype, torch.dtype) or not all(n.isdecimal() or n.isidentifier() for n in sizes):
            raise InputError(f"{text!r} is not of the form NAME=DTYPE[SIZES], such as x=float32[batch,3,224,224]")
        names = {dim: size for dim, size in enumerate(sizes) if size.isidentifier()}
        for name in names.values():
            examples.setdefault(name, 32 * (len(examples) + 3) if examples else 2)
        shape = [examples.get(size) or int(size) for size in sizes]
        arguments.values[found[1]] = torch.empty(shape, dtype=dtype, device="meta")
        arguments.dynamic_shapes[found[1]] = names
    return arguments
