"""Finds the objects that a program may change, and puts them back as they were."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import operator
import sys
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import Any

import torch

_CONTAINERS = (dict, list, set, deque)
_PLAIN_CONTAINERS = frozenset((*_CONTAINERS, OrderedDict))
_ATOMS = frozenset((bool, int, float, str, type(None)))


@functools.cache
def _is_stateful(cls: type) -> bool:
    """Python's own classes hold such things as queues and files, which other threads may be using."""
    is_standard = cls.__module__.partition(".")[0] in sys.stdlib_module_names and cls.__name__ != "SimpleNamespace"
    return not is_standard and not issubclass(cls, torch.Tensor | type | type(sys))


def has_own_state(value: Any) -> bool:
    return _is_stateful(type(value)) and hasattr(value, "__dict__")  # type: ignore[arg-type]


def variables_of(function: Any) -> dict[str, Any]:
    """What a callable can reach without being passed it: its object, its bound arguments and its free variables."""
    if isinstance(function, functools.partial):
        bound = {f"arg{index}": arg for index, arg in enumerate(function.args)}
        return variables_of(function.func) | bound | function.keywords
    if inspect.ismethod(function):
        return {"self": function.__self__}
    if not inspect.isfunction(function):
        return {"self": function}
    if hasattr(function, "__wrapped__"):
        return variables_of(inspect.unwrap(function))
    code, variables = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # It is not assigned yet.
            continue
    return variables | {name: function.__globals__[name] for name in code.co_names if name in function.__globals__}


@contextlib.contextmanager
def modes_restored() -> Iterator[None]:
    """A program may switch grad mode or autocast, and fail before it switches them back."""
    casts = {kind: (torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)) for kind in ("cpu", "cuda")}
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            yield
    finally:
        for kind, (is_enabled, dtype) in casts.items():
            torch.set_autocast_enabled(kind, is_enabled)
            torch.set_autocast_dtype(kind, dtype)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Otherwise chance would decide when a tensor in a reference cycle dies."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Snapshot:
    """Shallow copies of every container and attribute table that can be reached from some objects."""

    def __init__(self) -> None:
        self._seen: dict[int, Any] = {}
        self._copies: list[tuple[Any, Any]] = []
        # Most are: a module has a dozen tables of hooks.
        self._empty: list[Any] = []

    def add(self, root: Any) -> Iterator[Any]:
        """Yields the tensors and the objects that are new to it, outer ones first."""
        pending = deque([root])
        while pending:
            value = pending.popleft()
            if type(value) in _ATOMS:
                continue
            if type(value) in _PLAIN_CONTAINERS and not value:
                if id(value) not in self._seen:
                    self._seen[id(value)] = value
                    self._empty.append(value)
                continue
            is_container = isinstance(value, (*_CONTAINERS, tuple))
            if not (is_container or isinstance(value, torch.Tensor) or has_own_state(value)) or id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            if isinstance(value, _CONTAINERS):
                self._copies.append((value, dict(value.items()) if isinstance(value, dict) else list(value)))
            if is_container:
                pending.extend(value.values() if isinstance(value, dict) else value)
            if type(value) not in _CONTAINERS and has_own_state(value):
                pending.append(vars(value))
            if not is_container:
                yield value

    def restore(self) -> None:
        for container in filter(None, self._empty):
            container.clear()
        for container, items in self._copies:
            if _holds(container, items):
                continue
            container.clear()
            if isinstance(container, dict):
                for key, item in items.items():
                    container[key] = item
            else:
                (container.update if isinstance(container, set) else container.extend)(items)


def _holds(container: Any, items: Any) -> bool:
    if len(container) != len(items):
        return False
    if isinstance(container, dict):
        return all(map(operator.is_, container, items)) and all(map(operator.is_, container.values(), items.values()))
    return all(map(operator.is_, container, items))
