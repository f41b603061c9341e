"""Real tensors into fakes. `pytorch` and `arrays` describe a tensor, and the C++ converter builds its fake."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, Protocol, TypeVar, overload

from .. import _core
from .._core import Description, FakeTensor, MetaTensor, ShapeEnv, Unsupported
from . import arrays

T = TypeVar("T")


class DLPackArray(Protocol):
    @property
    def __dlpack__(self) -> Callable[..., Any]: ...


class CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


@dataclass(frozen=True)
class Refusal:
    """Stands in for the fake of a tensor that can have none. It is false."""

    reason: str

    def __bool__(self) -> Literal[False]:
        return False


@lru_cache(maxsize=256)
def _describer(cls: type) -> Callable[[Any], Description | None]:
    """A library that has not been imported cannot have made the class, so none is imported to find out."""
    if (torch := sys.modules.get("torch")) and issubclass(cls, torch.Tensor):
        from . import pytorch

        return pytorch.describe
    if (numpy := sys.modules.get("numpy")) and issubclass(cls, numpy.ndarray):
        return arrays.describe_numpy
    return arrays.describe_foreign


def _is_list_of_ints(value: object) -> bool:
    return isinstance(value, Sequence) and all(type(item) is int and item.bit_length() < 64 for item in value)


class MetaConverter:
    """Turns tensors and arrays into fakes with the same metadata and the same aliasing, without a look at their data.

    With `env`, sizes, strides and offsets are symbols in it. Without, they are fixed. A tensor gives the same fake for
    as long as both live and its metadata stays the same. Use a converter from one thread at a time.
    """

    def __init__(self, env: ShapeEnv | None = None) -> None:
        if env is not None and not isinstance(env, ShapeEnv):
            raise TypeError(f"env must be a metatrace.ShapeEnv or None, not {type(env)}")
        self._converter = _core.Converter(env)
        self._is_symbolic = env is not None
        self._hits = self._misses = 0

    @overload
    def __call__(
        self, value: DLPackArray | CudaArray, *, name: str = "", dynamic_dims: Sequence[int] | None = None
    ) -> FakeTensor | Refusal: ...
    @overload
    def __call__(self, value: T, *, name: str = "", dynamic_dims: Sequence[int] | None = None) -> T: ...
    def __call__(self, value: Any, *, name: str = "", dynamic_dims: Sequence[int] | None = None) -> Any:
        """The fake of a tensor, or a Refusal. A MetaTensor, and anything that is no tensor, comes back as it is.

        `name` starts the origins of a new fake's symbols, and `dynamic_dims` lists the dimensions that get one, by
        default all. Neither changes a fake that is remembered.
        """
        if not isinstance(name, str):
            raise TypeError(f"name must be a string, not {name!r}")
        if dynamic_dims is not None and not _is_list_of_ints(dynamic_dims):
            raise TypeError(f"dynamic_dims must list dimensions by number, as in [0, -1], not {dynamic_dims!r}")
        cls: type = type(value)
        try:
            real = _describer(cls)(value)
            if real is None:
                self._hits += isinstance(value, MetaTensor)
                return value
            fake = self._converter.convert(real, name, dynamic_dims)
        except Unsupported as refusal:
            self._misses += 1
            return Refusal(str(refusal))
        self._hits += 1
        return fake

    @property
    def hits(self) -> int:
        """How many tensors converted, remembered or not. Bases, gradients and inner tensors do not count."""
        return self._hits

    @property
    def misses(self) -> int:
        """How many were refused."""
        return self._misses

    @property
    def is_successful(self) -> bool:
        return self._hits > 0 and self._misses == 0

    def __repr__(self) -> str:
        sizes = "symbolic" if self._is_symbolic else "fixed"
        return f"<MetaConverter with {sizes} sizes, hits={self._hits} misses={self._misses}>"


def first_difference(tensor: DLPackArray | CudaArray, fake: FakeTensor, *, skip_geometry: bool = False) -> str | None:
    """The first field in which `fake` does not match `tensor`, with both values, or None.

    It looks through bases, gradients and inner tensors, takes formulas at their example values, and records no guard.
    `skip_geometry` leaves out sizes, strides and offsets. Raises Unsupported for a tensor that cannot be described.
    """
    real = _describer(type(tensor))(tensor)
    if real is None:
        raise TypeError(f"expected a tensor or an array, not {type(tensor).__name__}")
    return _core.first_difference(real, fake, skip_geometry)
