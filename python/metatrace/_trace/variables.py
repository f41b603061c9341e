"""Variables that belong to no object: globals, free variables and class attributes, and caches of functions."""

from __future__ import annotations

import functools
import gc
import inspect
from collections import deque
from collections.abc import Callable
from types import CellType, ModuleType
from typing import Any

import torch

from .proxy import Proxy
from .state import Snapshot, is_library_file, is_stateful, names_in, variables_of

_ABSENT = object()
_CONTAINERS = (dict, list, tuple, set, deque)
_Cached = type(functools.cache(len))


def _holds(value: Any, kind: type) -> bool:
    """Whether it is of that type, or a nest of containers that has one."""
    pending, seen = [value], set()
    while pending:
        if issubclass(type(item := pending.pop()), kind):
            return True
        if issubclass(type(item), _CONTAINERS) and id(item) not in seen:
            seen.add(id(item))
            pending.extend(item.values() if isinstance(item, dict) else item)
    return False


def _must_go_back(old: Any, new: Any) -> bool:
    return new is not old and (_holds(old, torch.Tensor) or _holds(new, Proxy))


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


class Variables:
    """Puts back those that held a real tensor, or hold a traced one. In the others a program may collect results."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._seen: dict[int, Any] = {}
        self._globals: list[tuple[dict[str, Any], str, Any]] = []
        self._cells: list[tuple[CellType, Any]] = []
        self._classes: list[tuple[type, dict[str, Any]]] = []
        self._caches: list[tuple[Any, int]] = []

    def add(self, root: Any) -> None:
        """Follows a callable or a class, and the user's own functions and classes that it names."""
        pending = [root]
        while pending:
            value = pending.pop()
            if id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            kind = type(value)
            if issubclass(kind, type):
                pending += self._add_class(value)
            elif inspect.isfunction(value):
                if value is root or not is_library_file(value.__code__.co_filename):
                    pending += self._add_function(value)
                pending.append(vars(value).get("__wrapped__"))
            elif kind is _Cached:
                self._caches.append((value, value.cache_info().misses))
            elif kind in (staticmethod, classmethod, property) or inspect.ismethod(value):
                pending.append(value.fget if kind is property else value.__func__)
            elif kind is functools.partial:
                pending += [value.func, *variables_of(value).values()]
            elif issubclass(kind, torch.nn.Module | torch.optim.Optimizer) or (
                issubclass(kind, _CONTAINERS) and _holds(value, torch.Tensor)
            ):
                pending += map(type, self._snapshot.add(value))

    def _add_class(self, cls: type) -> list[Any]:
        if not is_stateful(cls) or cls.__module__.partition(".")[0] == "torch":
            return []
        self._classes.append((cls, dict(vars(cls))))
        return [*cls.__bases__, *vars(cls).values()]

    def _add_function(self, function: Callable[..., Any]) -> list[Any]:
        names = dict.fromkeys(names_in(function.__code__))
        cells = [(cell, _contents(cell)) for cell in function.__closure__ or ()]
        found = [value for _, value in cells]
        # `settings.table` may be a global of another module.
        modules = [value for value in (*found, *map(function.__globals__.get, names)) if type(value) is ModuleType]
        own = [vars(module) for module in modules if not is_library_file(vars(module).get("__file__") or "")]
        entries = [(table, name, table.get(name, _ABSENT)) for table in (function.__globals__, *own) for name in names]
        self._cells += cells
        self._globals += entries
        return [*found, *(value for _, _, value in entries), *(function.__defaults__ or ())]

    def restore(self) -> None:
        for table, name, old in self._globals:
            if _must_go_back(old, table.get(name, _ABSENT)):
                table.pop(name) if old is _ABSENT else table.update({name: old})
        for cell, old in self._cells:
            if old is not _ABSENT and _must_go_back(old, _contents(cell)):
                cell.cell_contents = old
        for cls, attributes in self._classes:
            for name in vars(cls).keys() | attributes.keys():
                old = attributes.get(name, _ABSENT)
                if _must_go_back(old, vars(cls).get(name, _ABSENT)):
                    delattr(cls, name) if old is _ABSENT else setattr(cls, name, old)
        for cache, misses in self._caches:
            if cache.cache_info().misses != misses and _holds(gc.get_referents(cache), Proxy):
                cache.cache_clear()
