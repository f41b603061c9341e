"""The arguments of a model, from descriptions such as `input_ids=int64[batch,seq]`."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .._core import InputError, parse_dtype, parse_sizes

_DESCRIPTION = re.compile(r"\s*(\w+)\s*=\s*([\w.]+)\s*([\[(].*)")


@dataclass
class Arguments:
    values: dict[str, Any] = field(default_factory=dict)
    dynamic_shapes: dict[str, Any] = field(default_factory=dict)


def _examples(settings: Sequence[str]) -> dict[str, int]:
    examples = {}
    for text in settings:
        name, _, value = text.partition("=")
        match parse_sizes(value):
            case [int(size)] if size > 0:
                examples[name.strip()] = size
            case _:
                raise InputError(f"{text!r} is not of the form NAME=SIZE, such as seq=4096")
    return examples


def _described(text: str) -> tuple[str, torch.dtype, list[int | str]]:
    if found := _DESCRIPTION.fullmatch(text):
        dtype, given = getattr(torch, parse_dtype(found[2]), None), parse_sizes(found[3])
        sizes = [size for size in given if isinstance(size, str) or (size is not None and size >= 0)]
        if isinstance(dtype, torch.dtype) and sizes == given:
            return found[1], dtype, sizes
    raise InputError(f"{text!r} is not of the form NAME=DTYPE[SIZES], such as x=float32[batch,3,224,224]")


def parse(descriptions: Sequence[str], settings: Sequence[str], longest: int | None) -> Arguments:
    """The first name is taken for a batch, with an example of 2. Others get an example that convolutions can shrink."""
    arguments, examples, chosen = Arguments(), dict[str, int](), _examples(settings)
    for text in descriptions:
        argument, dtype, sizes = _described(text)
        names = {dim: size for dim, size in enumerate(sizes) if isinstance(size, str)}
        for name in names.values():
            usual = 32 * (len(examples) + 3) if examples else 2
            examples.setdefault(name, chosen.get(name) or min(usual, longest or usual))
        shape = [examples[size] if isinstance(size, str) else size for size in sizes]
        if math.prod(size or 1 for size in shape) * dtype.itemsize >= 2**63:
            raise InputError(f"the sizes of {text!r} overflow 64 bits")
        arguments.values[argument] = torch.empty(shape, dtype=dtype, device="meta")
        arguments.dynamic_shapes[argument] = names
    if unknown := chosen.keys() - examples.keys():
        raise InputError(
            f"--example names {', '.join(sorted(unknown))}, but the sizes are {', '.join(examples) or 'fixed'}"
        )
    return arguments
