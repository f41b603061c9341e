"""Replicas that run at once, each on its own input and device."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._core import InputError


def parallel_apply(
    modules: Sequence[Callable[..., Any]],
    inputs: Sequence[Any],
    kwargs_tup: Sequence[Mapping[str, Any]] | None = None,
    devices: Sequence[Any] | None = None,
) -> list[Any]:
    """Calls each module on its input, all at once, and returns the results in order, as PyTorch's function does.

    A list or a tuple is spread as arguments. A device is an index, a name or a `torch.device`; a missing one is the
    current accelerator, or else that of the input's first tensor. Each replica has the caller's stream on its device,
    and the caller's grad mode, inference mode and autocast. Inside `metatrace.trace` or a `FakeTensorMode` they take
    turns on the calling thread, and the devices need not exist.

    When all have ended, the first failure is raised, with `replica`, `device` and a list of all `failures` set on it.
    """
    for name, given in ("inputs", inputs), ("keyword sets", kwargs_tup), ("devices", devices):
        if given is not None and len(given) != len(modules):
            raise InputError(f"there are {len(modules)} modules, but {len(given)} {name}")
    from .replicas import run

    return run(modules, inputs, kwargs_tup or [{}] * len(modules), devices or [None] * len(modules))
