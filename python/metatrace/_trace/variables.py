"""Variables that belong to no object: globals, free variables and class attributes."""

from __future__ import annotations

import dis
import functools
import inspect
from collections import deque
from collections.abc import Callable
from types import CellType, FrameType, ModuleType
from typing import Any

import torch

from .leftovers import TRACED, holds
from .state import Snapshot, is_generator, is_library_file, is_stateful, names_in, variables_of

_ABSENT = object()
_CONTAINERS = (dict, list, tuple, set, deque)


def _must_go_back(old: Any, new: Any) -> bool:
    return new is not old and (holds(old, torch.Tensor) or holds(new, TRACED))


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
        self._cells: list[tuple[str, CellType, Any]] = []
        self._classes: list[tuple[type, dict[str, Any]]] = []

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
            elif kind in (staticmethod, classmethod, property) or inspect.ismethod(value):
                pending.append(value.fget if kind is property else value.__func__)
            elif kind is functools.partial:
                pending += [value.func, *variables_of(value).values()]
            elif issubclass(kind, torch.nn.Module | torch.optim.Optimizer) or (
                issubclass(kind, _CONTAINERS) and holds(value, torch.Tensor)
            ):
                pending += map(type, self._snapshot.add(value))

    def add_block(self, frame: FrameType) -> None:
        """Follows what the code around a `with` block names. Its own variables are the block's results, and stay."""
        names, own = names_in(frame.f_code), frame.f_locals
        for value in *map(frame.f_globals.get, names), *(() if own is frame.f_globals else own.values()):
            if is_generator(value):
                list(self._snapshot.add(value))
            elif callable(value) and not isinstance(value, torch.nn.Module):
                self.add(value)
        assigned = {step.argval for step in dis.get_instructions(frame.f_code) if step.opname.startswith("STORE")}
        self._globals = [
            entry for entry in self._globals if entry[0] is not frame.f_globals or entry[1] not in assigned
        ]
        self._cells = [entry for entry in self._cells if entry[0] not in assigned]

    def _add_class(self, cls: type) -> list[Any]:
        if not is_stateful(cls) or cls.__module__.partition(".")[0] == "torch":
            return []
        self._classes.append((cls, dict(vars(cls))))
        return [*cls.__bases__, *vars(cls).values()]

    def _add_function(self, function: Callable[..., Any]) -> list[Any]:
        names = dict.fromkeys(names_in(function.__code__))
        cells = [
            (name, cell, _contents(cell))
            for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        ]
        found = [value for _, _, value in cells]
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
        for _, cell, old in self._cells:
            if old is not _ABSENT and _must_go_back(old, _contents(cell)):
                cell.cell_contents = old
        for cls, attributes in self._classes:
            for name in vars(cls).keys() | attributes.keys():
                old = attributes.get(name, _ABSENT)
                if _must_go_back(old, vars(cls).get(name, _ABSENT)):
                    delattr(cls, name) if old is _ABSENT else setattr(cls, name, old)
