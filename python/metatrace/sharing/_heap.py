"""Finds the tensors that are the `base` of a NumPy array, by searching the Python heap.

The collector sees neither an array nor its reference to its base. So a tensor is cleared once variables and containers
explain all its references. The search goes outwards from the running functions, and usually ends after a step or two.
"""

from __future__ import annotations

import gc
import inspect
import sys
import threading
import traceback
from bisect import bisect
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, compress, count, filterfalse, islice
from operator import itemgetter
from types import FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch

# The frame's, a variable's and an argument's.
_UNUSED_SNAPSHOT_REFERENCES = 3
# The search goes this many steps from the running functions before it takes in the whole heap.
_NEAR_STEPS = 4
_PICKLING = ("__reduce_ex__", "__reduce__", "__getstate__")
# They define their own pickling, which sends what they hold.
_HOLDERS = (list, tuple, dict, set, deque, SimpleNamespace, MethodType, partial, torch.nn.Module, torch.optim.Optimizer)
# By call stack, how many references to a tensor the whole heap left unexplained, although it had no array on it. The
# interpreter or a pickler holds them, as it will at the next such call.
_harmless: dict[int, int] = {}


def instances(objects: list[Any], base: type) -> list[Any]:
    """Unlike `isinstance`, it runs no code of the objects'."""
    return list(compress(objects, map(MethodType(type.__subclasscheck__, base), map(type, objects))))


def _leads_to_tensors(kind: type) -> bool:
    if issubclass(kind, (torch.Tensor, *_HOLDERS)):
        return True
    is_plain = all(getattr(kind, name) is getattr(object, name) for name in _PICKLING)
    # Of the built-in types, such as a generator's, few can be pickled. These three go by name.
    return is_plain and kind.__module__ != "builtins" and not issubclass(kind, type | FunctionType | ModuleType)


def tensors_inside(value: Any) -> list[Any]:
    """Those that pickling would reach, apart from any behind a class's own `__reduce__` or `__getstate__`."""
    tensors: list[Any] = []
    seen: set[int] = set()
    found = [value]
    # Asking the types first passes quickly over a long list of numbers.
    while kinds := set(filter(_leads_to_tensors, set(map(type, found)))):
        found = list(compress(found, map(kinds.__contains__, map(type, found))))
        tensors += instances(found, torch.Tensor)
        fresh = {id(each): each for each in found if id(each) not in seen and not isinstance(each, torch.Tensor)}
        seen.update(fresh)
        found = gc.get_referents(*fresh.values())
    return tensors


def _callers(frame: FrameType) -> list[FrameType]:
    return [caller for caller, _ in traceback.walk_stack(frame) if caller.f_globals is not globals()]


def _roots() -> tuple[list[Any], list[Any]]:
    """The values of the running functions' variables, once for each variable, and what else those functions reach."""
    values: list[Any] = []
    others: list[Any] = []
    # The map is dropped at once, since with this frame in it, it would form a cycle that keeps the callers' variables.
    frames = [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]
    for frame in chain.from_iterable(map(_callers, [sys._getframe(1), *frames])):
        if not frame.f_globals.get("__name__", "").startswith(("metatrace.", "multiprocessing.", "threading")):
            others.append(frame.f_globals)
        variables, code = frame.f_locals, frame.f_code
        if not code.co_flags & inspect.CO_OPTIMIZED:
            others.append(variables)
            continue
        for name, value in list(variables.items()):
            (others if name in code.co_cellvars or name in code.co_freevars else values).append(value)
        # Before Python 3.13 it is a snapshot that the frame keeps, and would keep deleted variables alive.
        if type(variables) is dict and sys.getrefcount(variables) <= _UNUSED_SNAPSHOT_REFERENCES:
            variables.clear()
    return values, others


def _steps(seen: dict[int, Any], start: list[Any]) -> Iterator[list[Any]]:
    """What is referred to at each distance from the running functions, once for each reference. It fills `seen`."""
    referents, others = _roots()
    yield referents
    found = [start, *referents, *others]
    waiting: list[Any] = []
    for step in count():
        # The collector does not track a tuple or a dict that holds only arrays.
        fresh = {id(each): each for each in found if gc.is_tracked(each) or type(each) in (tuple, dict)}
        waiting += [seen.setdefault(key, each) for key, each in fresh.items() if key not in seen]
        if not waiting:
            return
        # A long container waits for a later step, so that a data set in a variable does not slow every send.
        limit, holders, waiting = 1024 << 2 * step, waiting, []
        ready: list[Any] = []
        for each in holders:
            (waiting if type(each) in (list, tuple, dict, set) and len(each) > limit else ready).append(each)
        yield (found := gc.get_referents(*ready))


def every_object() -> list[Any]:
    """As `gc.get_objects`, but with those that `gc.freeze` hides, if anything else leads to them."""
    objects = gc.get_objects()
    if not gc.get_freeze_count():
        return objects
    seen: dict[int, Any] = {}
    deque(_steps(seen, objects), maxlen=0)
    del seen[id(objects)]
    return list(seen.values())


def _everywhere() -> list[Any]:
    """What variables and containers refer to, once for each reference."""
    referents = gc.get_referents(*every_object())
    referents += _roots()[0]
    seen: dict[int, Any] = {}
    ndarray = sys.modules["numpy"].ndarray
    found: list[Any] = []
    while referents:
        found += referents
        untracked = filterfalse(gc.is_tracked, referents)
        holders = [each for each in untracked if (kind := type(each)) is tuple or kind is dict or kind is ndarray]
        fresh = [seen.setdefault(id(each), each) for each in holders if id(each) not in seen]
        referents = gc.get_referents(*fresh)
        for array in instances(fresh, ndarray):
            if array.dtype == object and array.flags.owndata:
                referents.extend(array.flat)
    return found


class _Search:
    """Keys are the ids of the tensors in question."""

    def __init__(self, tensors: list[Any]) -> None:
        # One reference is `map`'s, and PyTorch has one while C++ holds the tensor.
        self._references = Counter(dict(zip(map(id, tensors), list(map(sys.getrefcount, tensors)), strict=True)))
        self._references.subtract({id(tensor): 1 + (tensor._use_count() > 1) for tensor in tensors})
        storages = {id(tensor): tensor.untyped_storage() for tensor in tensors}
        self._spans = sorted((each.data_ptr(), each.nbytes(), key) for key, each in storages.items())
        self._storages = {each._cdata for each in storages.values()}
        self.unexplained = self._references.copy()
        # An array, or a tensor of another storage, on the same memory.
        self.views: dict[int, Any] = {}

    def restart(self) -> None:
        self.unexplained = self._references.copy()

    def add(self, referents: list[Any]) -> None:
        tensors = instances(referents, torch.Tensor)
        self.unexplained.subtract(filter(self.unexplained.__contains__, map(id, tensors)))
        ndarray = sys.modules["numpy"].ndarray
        for array in instances(referents, ndarray):
            if ndarray.base.__get__(array) is not None:
                self._add_view(array, ndarray.ctypes.__get__(array).data)
        for tensor in tensors:
            with suppress(RuntimeError):  # The heap has tensors of any kind.
                if type(tensor) is torch.Tensor and torch._C._storage_id(tensor) not in self._storages:
                    self._add_view(tensor, torch._C._data_address(tensor))

    def _add_view(self, view: Any, address: int) -> None:
        if after := bisect(self._spans, address, key=itemgetter(0)):
            start, nbytes, key = self._spans[after - 1]
            if address < start + nbytes:
                self.views[key] = view


def _is_settled_nearby(search: _Search, tensors: list[Any], in_use: set[int], harmless: int) -> bool:
    for step, referents in enumerate(islice(_steps({}, tensors), _NEAR_STEPS)):
        search.add(referents)
        # The third step reaches what the globals hold.
        allowed = harmless if step >= 2 else 0
        if search.views or all(left <= allowed * (key in in_use) for key, left in search.unexplained.items()):
            return True
    return False


def maybe_bases(tensors: list[Any], in_use: set[int]) -> dict[int, Any]:
    """The ids of some that an array may have as its base, each with a view of its memory if one was found.

    Those in `in_use` may have other holders that are out of sight, so they count only if a view is found.
    """
    search = _Search(tensors)
    stack = hash(tuple((frame.f_code, frame.f_lasti) for frame in _callers(sys._getframe(1))))
    if _is_settled_nearby(search, tensors, in_use, _harmless.get(stack, 0)):
        return search.views
    search.restart()
    search.add(_everywhere())
    if not search.views:
        _harmless[stack] = min((search.unexplained[key] for key in in_use), default=0)
    return search.views or {key: None for key, left in search.unexplained.items() if left > 0 and key not in in_use}
