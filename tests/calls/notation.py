"""Reads a call as the cases in tests/ops spell it, with fixed sizes, into the JSON of `meta-trace call`."""

import itertools
import math
import re

import real
import torch

NUMBERS = r"\[[\d, ]*\]"
TENSOR = re.compile(rf"\b([a-z]\w*)({NUMBERS})(?::({NUMBERS}))?(?:\+(\d+))?(?:@([\w:]+))?")
NAMES = {name: value for name, value in vars(torch).items() if isinstance(value, (torch.dtype, torch.memory_format))}


def parse(text, device="cpu"):
    """A tensor with no `@device` is on `device`. Each has a storage of its own."""
    storages = itertools.count()

    def tensor(dtype, sizes, strides, offset, own_device):
        dense = [math.prod(max(n, 1) for n in sizes[dim + 1 :]) for dim in range(len(sizes))]
        meta = {"dtype": dtype, "sizes": sizes, "strides": strides or dense, "offset": offset or 0}
        return {"tensor": meta | {"device": own_device or device, "storage": next(storages)}}

    def call(*args, **kwargs):
        return {"args": real.encode(args, {}), "kwargs": {key: real.encode(arg, {}) for key, arg in kwargs.items()}}

    name, _, arguments = text.partition("(")
    source = TENSOR.sub(lambda found: "tensor({!r}, {}, {}, {}, {!r})".format(*found.groups()), arguments)
    found = eval(f"call({source}", NAMES | {"tensor": tensor, "call": call, "cuda": torch.device("cuda", 0)})
    return {"op": name if name.count(".") == 2 else f"aten.{name}", **found}


def texts(path):
    """The calls in a file. A call goes on over indented lines, and `#` starts a comment."""
    return [text for text in re.sub(r"\n +", " ", re.sub(r" *#.*", "", path.read_text())).splitlines() if text]


def read(path, device="cpu"):
    """The calls in a file by their text."""
    return {text: parse(text, device) for text in texts(path)}
