"""Stands in for a storage that must stay where it is. Each tensor on it sends a copy of the bytes that it spans.

A reducer sees one tensor at a time, so the receiver puts the overlapping tensors of a message on one storage.
"""

from __future__ import annotations

import ctypes
import weakref
from typing import Any, NamedTuple

import torch

from .._core import SharedStorage
from ._pickling import Reduced
from ._storages import linking, storage_of
from ._tensors import marks_of, view

# A copy starts at a multiple of this, so that a tensor of any dtype fits it.
_ALIGNMENT = 16
# A smaller copy goes in the message itself. Larger ones would fill a pipe that PyTorch's messages leave room in.
_WORTH_A_SEGMENT = 256


class _Run(NamedTuple):
    """The bytes from `start` to `end` of the sender's storage, and the tensors on them."""

    start: int
    end: int
    storage: Any
    tensors: list[Any]

    @property
    def origin(self) -> int:
        return self.start - self.start % _ALIGNMENT


class _Runs(list[_Run]):
    """The sender's is empty. It is pickled once in a message, so all tensors of one storage get the same one."""


def _runs_of(storage: Any) -> _Runs | None:
    """Only a pickler keeps them alive."""
    reference = vars(storage).get("_metatrace_runs")
    return reference() if reference else None


def is_being_copied(storage: Any) -> bool:
    """Whether a message that is being pickled has a copy of it already."""
    return _runs_of(storage) is not None


def reduce(value: Any, storage: Any, *, is_by_name: bool) -> Reduced:
    """`value` is `storage`, or a strided tensor on it."""
    with linking:
        if (runs := _runs_of(storage)) is None:
            storage._metatrace_runs = weakref.ref(runs := _Runs())
    if value is storage:
        return _storage, (runs, _copy(storage, 0, storage.nbytes(), is_by_name))
    start = end = 0
    if value.numel():
        start = value.storage_offset() * value.itemsize
        reach = sum((size - 1) * stride for size, stride in zip(value.shape, value.stride(), strict=True))
        end = start + (reach + 1) * value.itemsize
    copy = _copy(storage, start - start % _ALIGNMENT, end, is_by_name)
    return _tensor, (runs, start, end, copy, value.dtype, tuple(value.shape), value.stride(), marks_of(value))


def _copy(storage: Any, start: int, end: int, is_by_name: bool) -> Any:
    if end > storage.nbytes():
        raise RuntimeError(f"a tensor needs {end} bytes, but its storage has {storage.nbytes()}")
    if end - start < _WORTH_A_SEGMENT:
        return ctypes.string_at(storage.data_ptr() + start, end - start)
    if is_by_name:
        return torch.UntypedStorage._new_using_filename_cpu(end - start).copy_(storage[start:end])
    return storage_of(SharedStorage.copy_of(storage.data_ptr() + start, end - start, 0, False))


def _place(runs: _Runs, start: int, end: int, copy: Any) -> _Run:
    met = [run for run in runs if run.start < end and start < run.end]
    if met and met[0].start <= start and end <= met[0].end:
        return met[0]
    if isinstance(copy, bytes):
        copy = torch.UntypedStorage.from_buffer(copy, dtype=torch.uint8)
    parts = [added := _Run(start, end, copy, []), *met]
    start, end = min(part.start for part in parts), max(part.end for part in parts)
    if (start, end) != (added.start, added.end):
        added = _Run(start, end, torch.UntypedStorage(end - start + start % _ALIGNMENT, device="cpu"), [])
        for part in parts:
            added.storage[part.origin - added.origin : part.end - added.origin].copy_(part.storage)
    for run in met:
        runs.remove(run)
        for tensor in run.tensors:
            offset = tensor.storage_offset() + (run.origin - added.origin) // tensor.itemsize
            with torch.no_grad():
                tensor.set_(added.storage, offset, tensor.shape, tensor.stride())
        added.tensors.extend(run.tensors)
    runs.append(added)
    return added


def _storage(runs: _Runs, copy: Any) -> Any:
    return _place(runs, 0, len(copy), copy).storage


def _tensor(runs: _Runs, start: int, end: int, copy: Any, dtype: Any, sizes: Any, strides: Any, marks: Any) -> Any:
    with torch._C._DisableTorchDispatch():
        run = _place(runs, start, end, copy)
        run.tensors.append(view(run.storage, dtype, sizes, strides, (start - run.origin) // dtype.itemsize, *marks))
    return run.tensors[-1]
