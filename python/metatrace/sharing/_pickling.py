"""Any value as the items of a message: its tensors, and a pickle of the rest that refers to them by position."""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Callable
from functools import cached_property, lru_cache
from multiprocessing.reduction import ForkingPickler
from typing import Any

from .. import _core
from .._convert import MetaConverter
from .._graph import Graph
from . import _arrays

Reduced = Any


def stream_of(device: int) -> int:
    import torch

    return int(torch.cuda.current_stream(device).cuda_stream)


def item(position: int) -> Any:
    """Stands for an item in the pickle. The unpickler puts another function in its place."""
    raise _core.InputError("a message can be read only by metatrace.sharing")


class Packer(ForkingPickler):
    """It has the reducers of multiprocessing too, so that connections and the like can be sent."""

    def __init__(self, file: io.BytesIO, is_named: bool, is_bare: bool) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.is_named = is_named
        # The caller sees to the attributes of tensors.
        self.is_bare = is_bare
        self.items: list[Any] = []
        # By position, what makes the items that are on PyTorch's storages.
        self.waiting: dict[int, Callable[[Any], Any]] = {}
        self.tensors: list[Any] = []
        self.arrays: list[Any] = []
        # The stand-ins for storages of the meta device.
        self.kept: dict[int, Any] = {}

    @cached_property
    def converter(self) -> MetaConverter:
        return MetaConverter()

    def add(self, added: Any) -> Reduced:
        self.items.append(added)
        return item, (len(self.items) - 1,)

    def add_later(self, make: Callable[[Any], Any]) -> Reduced:
        self.waiting[len(self.items)] = make
        return self.add(None)

    def reducer_override(self, value: Any) -> Reduced:
        reduce = _reducer(type(value))  # type: ignore[arg-type]
        return reduce(self, value) if reduce else NotImplemented


def _graph_of(text: bytes) -> Graph:
    return Graph(_core.read_saved_text(text))


@lru_cache(maxsize=256)
def _reducer(cls: type) -> Callable[[Packer, Any], Reduced] | None:
    """A library that has not been imported cannot have made the class, so none is imported to find out."""
    if issubclass(cls, _core.MetaTensor):
        return Packer.add
    if issubclass(cls, Graph):
        return lambda _, graph: (_graph_of, (graph._inference.saved_text(),))
    if (numpy := sys.modules.get("numpy")) and issubclass(cls, numpy.ndarray):
        return _arrays.reduce if cls in (numpy.ndarray, numpy.memmap) else _arrays.reduce_subclass
    if (torch := sys.modules.get("torch")) and issubclass(
        cls, torch.Tensor | torch.UntypedStorage | torch.TypedStorage
    ):
        from . import _tensors

        return _tensors.reduce
    return None


def to_items(value: object, is_named: bool, *, is_bare: bool = False) -> list[Any]:
    """The last item is the pickle. With arrays, the one before says where each lies."""
    file = io.BytesIO()
    packer = Packer(file, is_named, is_bare)
    packer.dump(value)
    # Its references to tensors would be taken for those of arrays.
    packer.clear_memo()
    places = pickle.dumps(_arrays.place(packer)) if packer.arrays else b""
    if packer.waiting:
        from . import _tensors

        _tensors.settle(packer)
    return [*packer.items, places, file.getvalue()]


class _Unpacker(pickle.Unpickler):
    def __init__(self, items: list[Any]) -> None:
        super().__init__(io.BytesIO(items[-1]))
        self._reader = _Items(items)

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__ and name == "item":
            return self._reader.item
        if module == _arrays.__name__ and name == "array":
            return self._reader.array
        return super().find_class(module, name)


class _Items:
    """Apart from the unpickler, whose memo would otherwise hold it in a cycle, and with it every storage."""

    def __init__(self, items: list[Any]) -> None:
        self._items = items
        self._places = pickle.loads(items[-2]) if items[-2] else []

    def item(self, position: int) -> Any:
        found = self._items[position]
        if type(found) is not tuple:
            return found
        from . import _tensors

        return _tensors.rebuild(*found)

    def array(self, number: int) -> Any:
        position, *layout = self._places[number]
        return _arrays.rebuild(self._items[position][1], *layout)


def from_items(items: list[Any]) -> Any:
    if len(items) < 2 or not isinstance(items[-1], bytes) or not isinstance(items[-2], bytes):
        raise _core.InputError("the message was not sent from Python")
    try:
        return _Unpacker(items).load()
    except (pickle.UnpicklingError, EOFError, IndexError, UnicodeDecodeError) as error:
        raise _core.InputError(f"the message is malformed: {error}") from error
