"""Who owns a PyTorch storage's memory, which Python can neither ask nor change.

`torch.load` and `torch.from_numpy` give storages that look alike, but only the second has another owner. They differ in
their deleters, so this reads those from the C++ object. It first checks the layout on storages of known origin, and if
that fails, no storage of doubtful origin counts as the sole owner of its memory.
"""

from __future__ import annotations

import array
import ctypes
import sys
from functools import cache
from typing import Any, NamedTuple

import torch

from .._core import Unsupported


class _StorageImpl(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_size_t) for name in ("table", "counts", "data", "deleter", "context"))


class _Closure(ctypes.Structure):
    """The context of memory that PyTorch borrows: its address, and a `std::function` that releases the lender."""

    _fields_ = tuple((name, ctypes.c_size_t) for name in ("data", "lender", "unused", "manager", "invoker"))


class _Known(NamedTuple):
    own_deleter: int
    closure_deleter: int
    # The invokers of closures whose lender is a Python object.
    invokers: set[int]


def _head(storage: Any) -> _StorageImpl:
    return _StorageImpl.from_address(storage._cdata)


@cache
def _known(has_numpy: bool) -> _Known | None:
    own, buffer = torch.UntypedStorage(8, device="cpu"), bytearray(8)
    if not _head(own).data == _head(own).context == own.data_ptr():
        return None
    probes: list[tuple[Any, torch.Tensor]] = [(buffer, torch.frombuffer(buffer, dtype=torch.uint8))]
    if has_numpy:
        zeros = sys.modules["numpy"].zeros(1)
        probes.append((zeros, torch.from_numpy(zeros)))
    known = _Known(_head(own).deleter, _head(probes[0][1].untyped_storage()).deleter, set())
    for lender, tensor in probes:
        closure = _Closure.from_address(_head(tensor.untyped_storage()).context)
        if (closure.data, closure.lender) == (tensor.data_ptr(), id(lender)):
            known.invokers.add(closure.invoker)
    return known


def _references(address: int) -> int:
    return ctypes.c_ssize_t.from_address(address).value


def _is_temporary(address: int) -> bool:
    """Whether the object has one reference, and so has each of its bases, down to one that owns the memory."""
    while _references(address) == 1:
        lender = ctypes.cast(address, ctypes.py_object).value
        if not (numpy := sys.modules.get("numpy")) or not isinstance(lender, numpy.ndarray):
            return isinstance(lender, bytes | bytearray | array.array)
        if lender.base is None:
            return bool(lender.flags.owndata)
        address = id(lender.base)
    return False


def is_sole_owner(storage: Any) -> bool:
    """Whether a CPU storage's memory is PyTorch's own, or that of an array or buffer that nothing else refers to."""
    if storage.resizable():
        return True
    if not (known := _known("numpy" in sys.modules)):
        return False
    head = _head(storage)
    if head.deleter != known.closure_deleter:
        return head.deleter == known.own_deleter or bool(storage.is_pinned())
    closure = _Closure.from_address(head.context)
    return closure.invoker in known.invokers and _is_temporary(closure.lender)


def exchange_owners(first: Any, second: Any, *, if_held_by: Any = None) -> bool:
    """Swaps what two storages on the same memory release when they end. Returns whether it did.

    With `if_held_by`, the first must be holding that storage.
    Unlike `_swap_data_ptr_`, it leaves a storage resizable, and usable by other threads meanwhile.
    """
    if not _known(False):
        raise Unsupported("this version of PyTorch lays its storages out in a way that sharing does not know")
    ours, theirs = _head(first), _head(second)
    if if_held_by is not None and ours.context != if_held_by._cdata:
        return False
    ours.deleter, ours.context, theirs.deleter, theirs.context = (
        theirs.deleter,
        theirs.context,
        ours.deleter,
        ours.context,
    )
    return True
