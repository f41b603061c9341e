"""What a model is told of the target's GPU."""

from __future__ import annotations

import contextlib
from types import SimpleNamespace

import torch

from .._core import Target
from .._trace import hook, private


def told_of_gpu(target: Target) -> contextlib.AbstractContextManager[None]:
    """Transformers picks the kernel for a mixture of experts by the compute capability and the bandwidth."""
    major, minor = target.compute_capability
    # A clock in kHz and a width in bits that give the bandwidth, at two transfers in each cycle.
    width = 4096
    clock = target.memory_bytes_per_second * 8 // (2 * 1000 * width)

    def properties(*_: object) -> SimpleNamespace:
        hook.note_gpu_read()
        return SimpleNamespace(
            name=target.gpu.upper(),
            major=major,
            minor=minor,
            total_memory=target.memory_bytes,
            memory_clock_rate=clock,
            memory_bus_width=width,
        )

    return private.replaced(torch.cuda, "get_device_properties", properties)
