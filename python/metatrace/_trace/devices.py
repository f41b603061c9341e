"""The devices that PyTorch is told of. Autograd needs a real device behind any type but the CPU's, so each other device
has a stand-in: a CPU with an index of its own."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch

_FIRST_INDEX = 64
_CPU = torch.device("cpu")
_targets: dict[torch.device, torch.device] = {}
# The devices of the replicas that the trace is inside.
_current: list[torch.device] = []


def normalised(device: Any) -> torch.device:
    """`cpu` without an index, and an accelerator with one. A bare number is a CUDA device."""
    if device == _CPU:
        return _CPU
    device = torch.device("cuda", device) if isinstance(device, int) else target_of(torch.device(device))
    if device.index is None and _current and _current[-1].type == device.type:
        device = _current[-1]
    return torch.device(device.type, None if device.type in ("cpu", "meta") else device.index or 0)


@contextlib.contextmanager
def current(device: torch.device) -> Iterator[None]:
    """A bare `cuda` means this device meanwhile."""
    _current.append(device)
    try:
        yield
    finally:
        _current.pop()


def target_of(device: torch.device) -> torch.device:
    return _targets.get(device, device)


@cache
def stand_in(name: str) -> torch.device:
    if name == "cpu":
        return _CPU
    device = torch.device("cpu", _FIRST_INDEX + len(_targets))
    _targets[device] = torch.device(name)
    return device


@cache
def constant(kind: str, name: str) -> Any:
    """PyTorch's object for a dtype, a device, a layout or a memory format."""
    return stand_in(name) if kind == "device" else getattr(torch, name)
