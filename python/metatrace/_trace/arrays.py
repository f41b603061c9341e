"""Tensors that share their memory with an array outside PyTorch, where each side sees what the other writes."""

from __future__ import annotations

import contextlib
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from .._core import Value
from . import buffers, private, syntax
from .data import Questions
from .inputs import Inputs
from .locations import frames_of_program
from .proxy import Proxy, tensors_in, wrap
from .remarks import Remarks
from .state import Snapshot

# Each write that reaches an array computes all the earlier ones again.
_MOST_WRITES = 32


@dataclass(eq=False)
class _Shared:
    value: Value
    real: torch.Tensor
    addresses: range
    # The data to put back afterwards, if any.
    first: torch.Tensor | None
    # Its data as the trace has last left it. None if no branch can read it.
    last: torch.Tensor | None
    writes: int = 0
    # Another tensor on the same memory was written to.
    is_stale: bool = False

    def is_among(self, tensors: list[torch.Tensor]) -> bool:
        return any(type(each) is Proxy and each._value.shares_storage(self.value) for each in tensors)

    @private.dispatch_off()
    def has_changed(self) -> bool:
        return self.last is not None and (self.is_stale or not self.real.isclose(self.last, 0, 0, True).all())

    @private.dispatch_off()
    def takes_writes(self) -> bool:
        if self.last is None or self.writes == _MOST_WRITES or 0 in self.real.stride():
            return False
        return self.writes > 0 or _is_private(self.addresses.start)


def _is_private(address: int) -> bool:
    """Whether a write there stays in this process. One to a mapped file or to shared memory would not."""
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, access, _, _, inode, *_ = line.split()
        if address in range(*(int(end, 16) for end in span.split(b"-"))):
            return access == b"rw-p" and inode == b"0"
    return False


@private.dispatch_off()
def _addresses_of(real: torch.Tensor) -> range:
    length = sum((size - 1) * stride for size, stride in zip(real.shape, real.stride(), strict=True)) + 1
    return range(real.data_ptr(), real.data_ptr() + length * real.itemsize * bool(real.numel()))


class Arrays:
    def __init__(self, inputs: Inputs, questions: Questions, remarks: Remarks, snapshot: Snapshot) -> None:
        self.shared: list[_Shared] = []
        self._inputs, self._questions, self._remarks, self._snapshot = inputs, questions, remarks, snapshot

    def add_input(self, value: Value, real: torch.Tensor, is_named: bool) -> None:
        """For a tensor that does not own its memory alone, which is also true of one that was loaded from a file.

        So one from before the trace counts only if the program reaches an array there.
        """
        is_old, arrays = is_named or real in self._snapshot, self._snapshot.arrays
        if is_old and not arrays:
            return
        addresses = _addresses_of(real)
        if is_old and not any(buffers.overlaps(array, addresses) for array in arrays):
            return
        source, first = self._inputs.sources[value.id], None
        with private.dispatch_off():
            if value.has_elements or source.is_readable():
                self._inputs.sources[value.id] = replace(source, real=(first := real.detach().clone()))
            self.shared.append(_Shared(value, real.detach(), addresses, first, first))

    def array_of(self, proxy: Proxy, data: torch.Tensor) -> Any:
        """As in eager, it keeps the tensor's storage alive, and shares its memory with the other arrays on that."""
        self.check_unchanged((proxy,), {})
        if other := next((shared for shared in self.shared if shared.is_among([proxy])), None):
            data = self._beside(other, proxy._value, data)
        with private.dispatch_off():
            array = data.numpy()
            self.shared.append(shared := _Shared(proxy._value, data, _addresses_of(data), None, data.clone()))
        weakref.finalize(array, self._forget, weakref.ref(shared))
        return array

    def _beside(self, other: _Shared, value: Value, data: torch.Tensor) -> torch.Tensor:
        """The value's place in the other's memory, with this data."""
        strides, others = (tuple(map(int, each.strides(False))) for each in (value, other.value))
        offset = int(value.offset() - other.value.offset())
        with private.dispatch_off(), contextlib.suppress(RuntimeError):
            if other.real.dtype == data.dtype and other.real.stride() == others:
                place = other.real.as_strided(data.shape, strides, other.real.storage_offset() + offset)
                if place.equal(data):
                    return place
                if other.first is None and other.takes_writes():
                    return place.copy_(data)
        self._remarks.refuse("this tensor's memory has another array, with which a trace cannot share the new one's")

    def _forget(self, shared: weakref.ref[_Shared]) -> None:
        """What was written through the array is still missing from the tensor."""
        if (gone := shared()) and gone in self.shared and not gone.has_changed():
            self.shared.remove(gone)

    def check_unchanged(self, args: Any, kwargs: dict[str, Any]) -> None:
        tensors = tensors_in(args, kwargs)
        if any(shared.is_among(tensors) and shared.has_changed() for shared in self.shared):
            self._remarks.refuse("this tensor shares its memory with an array, which was written to since")

    def write_through(self, written: list[torch.Tensor]) -> None:
        reached = [shared for shared in self.shared if shared.is_among(written)]
        for shared in reached:
            for other in self.shared:
                other.is_stale |= other not in reached and buffers.meet(other.addresses, shared.addresses)
            if not self._write(shared):
                self._check_unread(shared)
                self._remarks.assume("the program does not read the array whose memory this writes to")

    def _write(self, shared: _Shared) -> bool:
        data = self._questions.data_of(wrap(shared.value)) if shared.takes_writes() else None
        with private.dispatch_off():
            if data is None or shared.last is None or data.numel() != shared.last.numel():
                return False
            if data.shape != shared.last.shape or shared.first is not None:
                # The tensor may have been given another shape since.
                data = data.as_strided(shared.last.shape, shared.last.stride(), data.storage_offset())
            shared.real.copy_(data)
        shared.last, shared.writes = data, shared.writes + 1
        return True

    def _check_unread(self, shared: _Shared) -> None:
        for frame in frames_of_program():
            later, is_outermost = syntax.read_later(frame)
            for value, line in later:
                if buffers.is_array_type(type(value)) and buffers.overlaps(value, shared.addresses):
                    self._remarks.refuse(
                        f"line {line} reads the array that this writes to, and a trace has no data for it"
                    )
            if is_outermost:
                break

    def restore(self) -> None:
        """The elements that the program itself has written through the array since stay."""
        for shared in reversed(self.shared):
            if shared.first is not None and shared.writes:
                with private.dispatch_off():
                    shared.real.copy_(shared.first.where(shared.real == shared.last, shared.real))
        self.shared.clear()
