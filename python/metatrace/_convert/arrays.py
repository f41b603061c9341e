"""Descriptions of arrays that are known by their addresses: NumPy's, DLPack's and `__cuda_array_interface__`."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Any

from .._core import Description, InputError, Unsupported, describe_capsule, describe_interface

# DLPack's devices with streams (CUDA, ROCm and CUDA managed memory), and its number for the default stream of each.
_DEFAULT_STREAMS = {2: 1, 10: 0, 13: 1}
_NO_SYNCHRONISATION = -1
_CUDA_INTERFACE = "__cuda_array_interface__"


def describe_numpy(array: Any) -> Description:
    """The array at the end of the chain of bases plays the storage, so that even disjoint slices of it are linked."""
    # The interface leaves out the strides of a contiguous array, though those of size-1 dimensions can be anything.
    real = _from_interface(array, array.__array_interface__ | {"strides": array.strides}, is_cuda=False)
    root = array
    while isinstance(root.base, sys.modules["numpy"].ndarray):
        root = root.base
    if root.flags.owndata:
        real.rest_on(root)
    if root is not array:
        with suppress(Unsupported):  # A field of a record array has a dtype, though its base has none.
            real.place_in(describe_numpy(root))
    return real


def describe_foreign(value: Any) -> Description | None:
    """None if the value is no array, and does not pretend to be a tensor."""
    if isinstance(value, type):
        return None
    if hasattr(type(value), "__dlpack__"):
        return describe_capsule(value, _export(value))
    if _declares(value, _CUDA_INTERFACE) and (interface := getattr(value, _CUDA_INTERFACE, None)) is not None:
        return _from_interface(value, interface, is_cuda=True)
    if hasattr(type(value), "__torch_function__"):
        raise Unsupported("it only imitates a tensor")
    return None


def _declares(value: object, name: str) -> bool:
    """Unlike `hasattr`, this does not ask `__getattr__`, which in a proxy answers to any name."""
    return hasattr(type(value), name) or (type(value).__dictoffset__ != 0 and name in vars(value))


def _stream_for(array: Any) -> dict[str, int]:
    device, _ = array.__dlpack_device__()
    if device not in _DEFAULT_STREAMS:
        return {}
    # JAX hands even -1 to the driver as a stream. So the default stream waits for its array; the host goes on.
    is_jax = type(array).__module__.partition(".")[0] in ("jax", "jaxlib")
    return {"stream": _DEFAULT_STREAMS[device] if is_jax else _NO_SYNCHRONISATION}


def _export(array: Any) -> object:
    stream: dict[str, int] = {}
    try:
        stream = _stream_for(array)
        try:
            return array.__dlpack__(**stream, max_version=(1, 3), copy=False)
        except TypeError:  # The protocol's way to find a producer from before DLPack 1.0, which never copies.
            return array.__dlpack__(**stream)
    except BufferError as error:
        raise Unsupported(f"it cannot be exported: {error}") from error
    except (RuntimeError, TypeError, ValueError) as error:
        if not stream:
            raise
        # A producer need not take a stream, and no error is agreed for that. Without one it may synchronise.
        raise Unsupported(f"it cannot be exported without waiting for its device: {error}") from error


def _from_interface(array: object, interface: Any, *, is_cuda: bool) -> Description:
    """The interface's stream orders access to the data alone, so it is ignored."""
    try:
        pointer, is_read_only = interface["data"]
        if interface.get("mask") is not None:
            raise Unsupported("it has a mask")
        layout = interface["typestr"], interface["shape"], interface.get("strides")
        return describe_interface(array, pointer or 0, *layout, bool(is_read_only), is_cuda)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"the array interface of {type(array).__name__} is malformed: {interface!r}") from error
