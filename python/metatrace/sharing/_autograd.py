"""Reads the tensors that autograd holds, while other threads may be training.

A backward pass and `tensor.grad = None` free tensors without the GIL, and reading one of those meanwhile would crash.
So each read happens at a moment when no other thread is doing either, or not at all.
"""

from __future__ import annotations

import gc
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dis import opname
from functools import cache, partial
from itertools import chain, compress
from operator import attrgetter, call, eq, is_
from types import FrameType
from typing import Any

import torch

from ._heap import instances

_PAUSE = 0.001
_HOOK_AND_DATA = attrgetter("unpack_hook", "data")


def _may_be_freeing(frame: FrameType | None) -> bool:
    while frame is not None:
        code = frame.f_code
        is_assigning = opname[code.co_code[frame.f_lasti]] in ("STORE_ATTR", "DELETE_ATTR")
        if is_assigning or code.co_name == "_engine_run_backward":
            return True
        frame = frame.f_back
    return False


def _read_now(reads: Iterator[Any]) -> list[Any] | None:
    """None if another thread may be freeing tensors. `reads` must run no bytecode."""
    frames = sys._current_frames()
    others = [frame for thread, frame in frames.items() if thread != threading.get_ident()]
    probes: list[Any] = [sys._current_frames, *(partial(getattr, frame, "f_lasti") for frame in others)]
    expected = [frames, *map(call, probes[1:])]
    was_collecting = gc.isenabled()
    gc.disable()  # A collection may release the GIL.
    try:
        if any(map(_may_be_freeing, others)):
            return None
        # The iterators are lazy, so no other thread runs between the comparison and the reads.
        is_unchanged = map(all, [map(eq, map(call, probes), expected)])
        return next(map(list, compress([reads], is_unchanged)), None)
    finally:
        frames.clear()  # It holds this frame, and with it the callers' variables.
        if was_collecting:
            gc.enable()


def _read(reads: Iterator[Any], deadline: float) -> list[Any] | None:
    while (results := _read_now(reads)) is None and time.monotonic() < deadline:
        time.sleep(_PAUSE)
    return results


def gradients_of(tensors: list[Any], deadline: float = 0) -> list[Any] | None:
    """One for each, which may be None. Gives None if other threads are still in the way at `deadline`."""
    return _read(map(torch._C.TensorBase.grad.__get__, tensors), deadline) if tensors else []


@cache
def _saved_slots(node_class: type) -> list[str]:
    return [name for name in dir(node_class) if name.startswith("_raw_saved_")]


def _unpacked(slots: Iterable[tuple[Any, Any]]) -> list[Any]:
    """What a pack hook gave is held by Python, and so is left out."""
    return [tensor for hook, tensor in slots if hook is None and tensor is not None]


def tensors_in(values: Iterable[Any]) -> list[Any]:
    """Those of the `SavedTensor`s among Python's own values."""
    return _unpacked(map(_HOOK_AND_DATA, instances(list(values), torch._C._autograd.SavedTensor)))


def saved_by(node: Any, deadline: float = 0) -> list[Any]:
    """It runs no unpack hook, and leaves out what cannot be read by `deadline`."""
    tensors = []
    for name in _saved_slots(type(node)):  # type: ignore[arg-type]
        with suppress(RuntimeError):  # The backward pass has freed it.
            # A slot points into its node, so it is fetched again in the same step that reads it.
            if (found := _read(map(getattr, [node], [name]), deadline)) is not None:
                slots: Iterator[Any] = map(getattr, [node], [name])
                slots = chain.from_iterable(slots) if isinstance(found[0], tuple | list) else slots
                tensors += _unpacked(_read(map(_HOOK_AND_DATA, filter(None, slots)), deadline) or ())
    return tensors


def is_same(tensors: list[Any], others: list[Any] | None) -> bool:
    return others is not None and len(tensors) == len(others) and all(map(is_, tensors, others))
