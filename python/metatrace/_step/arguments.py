"""The arguments of a model, from descriptions such as `input_ids=int64[batch,seq]`."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .._core import InputError

_DESCRIPTION = re.compile(r"\s*(\w+)\s*=\s*(\w+)\s*\[([^]]*)]\s*")
_EXAMPLE = re.compile(r"\s*(\w+)\s*=\s*([1-9][0-9]*)\s*")


@dataclass
class Arguments:
    values: dict[str, Any] = field(default_factory=dict)
    dynamic_shapes: dict[str, Any] = field(default_factory=dict)


def _examples(settings: Sequence[str]) -> dict[str, int]:
    examples = {}
    for text in settings:
        if not (found := _EXAMPLE.fullmatch(text)):
            raise InputError(f"{text!r} is not of the form NAME=SIZE, such as seq=4096")
        examples[found[1]] = int(found[2])
    return examples


def parse(descriptions: Sequence[str], settings: Sequence[str], longest: int | None) -> Arguments:
    """The first name is taken for a batch, with an example of 2. Others get an example that convolutions can shrink."""
    arguments, examples, chosen = Arguments(), dict[str, int](), _examples(settings)
    for text in descriptions:
        found = _DESCRIPTION.fullmatch(text)
        sizes = [size.strip() for size in found[3].split(",") if size.strip()] if found else []
        dtype = getattr(torch, found[2], None) if found else None
        if not found or not isinstance(dtype, torch.dtype) or not all(n.isdecimal() or n.isidentifier() for n in sizes):
            raise InputError(f"{text!r} is not of the form NAME=DTYPE[SIZES], such as x=float32[batch,3,224,224]")
        names = {dim: size for dim, size in enumerate(sizes) if size.isidentifier()}
        for name in names.values():
            usual = 32 * (len(examples) + 3) if examples else 2
            examples.setdefault(name, chosen.get(name) or min(usual, longest or usual))
        shape = [examples.get(size) or int(size) for size in sizes]
        if math.prod(size or 1 for size in shape) * dtype.itemsize >= 2**63:
            raise InputError(f"the sizes of {text!r} overflow 64 bits")
        arguments.values[found[1]] = torch.empty(shape, dtype=dtype, device="meta")
        arguments.dynamic_shapes[found[1]] = names
    if unknown := chosen.keys() - examples.keys():
        raise InputError(
            f"--example names {', '.join(sorted(unknown))}, but the sizes are {', '.join(examples) or 'fixed'}"
        )
    return arguments
