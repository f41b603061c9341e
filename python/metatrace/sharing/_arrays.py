"""NumPy arrays. One cannot be moved, since its views hold its address, so a private one is copied."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from .._core import InputError, SharedStorage, Unsupported

if TYPE_CHECKING:
    from ._pickling import Packer, Reduced

# A copy keeps the alignment of its source, up to this.
_ALIGNMENT = 64


def array(number: int) -> Any:
    """Stands for an array in the pickle. The unpickler puts another function in its place."""
    raise InputError("a message can be read only by metatrace.sharing")


def reduce(packer: Packer, source: Any) -> Reduced:
    if source.dtype.hasobject or source.nbytes == 0:
        return NotImplemented
    packer.arrays.append(source)
    return array, (len(packer.arrays) - 1,)


def reduce_subclass(packer: Packer, source: Any) -> Reduced:
    """It goes as its plain array does, unless it has a way of its own to be pickled."""
    import numpy

    cls = type(source)
    if source.dtype.hasobject or cls in packer.dispatch_table:
        return NotImplemented
    if (masked := sys.modules.get("numpy.ma")) and cls is masked.MaskedArray:
        return _masked, (source.data, source.mask, source._fill_value)
    methods = "__reduce__", "__reduce_ex__", "__setstate__"
    if any(getattr(cls, name) is not getattr(numpy.ndarray, name) for name in methods):
        return NotImplemented
    return _as_class, (numpy.asarray(source), cls)


def _masked(data: Any, mask: Any, fill_value: Any) -> Any:
    import numpy.ma

    return numpy.ma.MaskedArray(data, mask, fill_value=fill_value)


def _as_class(plain: Any, cls: type) -> Any:
    return plain.view(cls)


def _bounds(source: Any) -> tuple[int, int]:
    reaches = [(size - 1) * stride for size, stride in zip(source.shape, source.strides, strict=True)]
    first = source.ctypes.data
    return first + sum(min(reach, 0) for reach in reaches), first + sum(
        max(reach, 0) for reach in reaches
    ) + source.itemsize


def _writes_reach_others(source: Any) -> bool:
    """Whether it can be written to, and is on a file or other memory that is mapped as shared."""
    root = source
    while getattr(root, "base", None) is not None:
        root = root.base
    if not source.flags.writeable or (hasattr(root, "flags") and root.flags.owndata):
        return False
    address = source.ctypes.data
    with open("/proc/self/maps", "rb") as mappings:
        for line in mappings:
            span, permissions, _ = line.split(maxsplit=2)
            if permissions.endswith(b"s"):
                start, end = (int(bound, 16) for bound in span.split(b"-"))
                if start <= address < end:
                    return True
    return False


def place(packer: Packer) -> list[tuple[Any, ...]]:
    """Adds the arrays' storages, and gives each array's item, offset and layout. Arrays that overlap get one copy."""
    runs: list[list[Any]] = []
    for (start, end), number in sorted((_bounds(source), number) for number, source in enumerate(packer.arrays)):
        if not runs or start >= runs[-1][1]:
            runs.append([start, end, []])
        runs[-1][1] = max(runs[-1][1], end)
        runs[-1][2].append(number)

    places: list[tuple[Any, ...]] = [()] * len(packer.arrays)
    for start, end, numbers in runs:
        shared = SharedStorage.containing(start)
        if not shared and any(_writes_reach_others(packer.arrays[number]) for number in numbers):
            raise Unsupported(
                "an array on a writable memmap, or on shared memory of another library, would arrive as a copy whose "
                "writes reach nobody; send `array.copy()`, or the name by which the receiver can open it"
            )
        if not shared and len(numbers) == 1 and (alone := packer.arrays[numbers[0]]).nbytes < end - start:
            # What lies between its elements is not the receiver's to see.
            packer.arrays[numbers[0]] = dense = alone.copy("K")
            dense.flags.writeable = alone.flags.writeable
            start, end = _bounds(dense)
        origin = shared.address if shared else start - start % _ALIGNMENT
        shared = shared or SharedStorage.copy_of(start, end - start, start - origin, packer.is_named)
        packer.add(("storage", shared, None))
        for number in numbers:
            source = packer.arrays[number]
            layout = source.ctypes.data - origin, source.dtype, source.shape, source.strides, source.flags.writeable
            places[number] = len(packer.items) - 1, *layout
    return places


def rebuild(shared: Any, offset: int, dtype: Any, shape: Any, strides: Any, is_writeable: bool) -> Any:
    import numpy

    made: Any = numpy.ndarray(shape, dtype, shared, offset, strides)
    made.flags.writeable = is_writeable
    return made
