"""What a model is told of the GPU on a machine that has none."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace

import torch

from .._trace import private

# An H100 SXM. Transformers picks the kernel for a mixture of experts by these.
_PROPERTIES = SimpleNamespace(major=9, minor=0, memory_clock_rate=2_619_000, memory_bus_width=5120)


@contextlib.contextmanager
def assumed_gpu() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if not torch.cuda.is_available():
            stack.enter_context(private.replaced(torch.cuda, "get_device_properties", lambda *_: _PROPERTIES))
        yield
