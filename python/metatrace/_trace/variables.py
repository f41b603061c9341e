"""Variables that belong to no object: globals, free variables and class attributes."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterator
from types import CellType, CodeType, FrameType, FunctionType, GetSetDescriptorType, ModuleType
from typing import Any, NamedTuple

import torch

from . import apparent, bytecode, syntax
from .leftovers import TRACED, holds
from .state import (
    Snapshot,
    code_of,
    has_own_state,
    is_library_file,
    is_stateful,
    is_unchanged,
    is_users_code,
    is_users_module,
    names_in,
    reached_by,
    variables_of,
)

_ABSENT = object()
_CONTAINERS = (dict, list, tuple, set, deque)
_INERT = frozenset((bool, int, float, str, type(None), GetSetDescriptorType))
_MEASURES = (int, float, tuple, torch.Size)


class _Store(NamedTuple):
    """A container or an object that a variable holds."""

    home: str
    value: Any
    # None if it held a tensor, since it then goes back in any case.
    before: Snapshot | None
    # The code that it holds.
    code: set[Any]
    # The code that names it, and by which name. A class attribute or a default has no such code.
    uses: list[tuple[CodeType | None, str]]

    def is_read(self) -> bool:
        return any(code is None or bytecode.reads(code, name) for code, name in self.uses)


def _must_go_back(old: Any, new: Any) -> bool:
    return holds(old, torch.Tensor) or holds(new, TRACED)


def _is_code(value: Any) -> bool:
    """What an import or a patch binds, which stays."""
    return hasattr(type(value), "__get__") or issubclass(type(value), type | ModuleType)


def _is_librarys_own(value: Any) -> bool:
    """Whether it is a method whose code, and all that it wraps, is a library's."""
    if type(value) in (staticmethod, classmethod, property):
        value = value.fget if type(value) is property else value.__func__
    if type(value) is not FunctionType or not is_library_file(value.__code__.co_filename):
        return False
    return not hasattr(value, "__wrapped__") or _is_librarys_own(value.__wrapped__)


@functools.cache
def _methods_to_skip(cls: type) -> dict[str, Any]:
    """A library's class has hundreds, which are not followed."""
    return {name: value for name, value in vars(cls).items() if _is_librarys_own(value)}


def _tables_reached(code: CodeType, own: dict[str, Any], values: list[Any]) -> list[dict[str, Any]]:
    """The globals of the user's modules that it names or imports, as in `package.settings.table`."""
    imported = map(sys.modules.get, bytecode.imports(code, own.get("__package__") or ""))
    modules = [*filter(is_users_module, (*values, *imported))]
    for module in modules:
        modules += {*filter(is_users_module, map(vars(module).get, names_in(code)))}.difference(modules)
    return [*map(vars, modules)]


def _code_picked(names: Collection[str], own: dict[str, Any], tables: list[dict[str, Any]]) -> list[Any]:
    """By its name, or by one that the program computes."""
    values = [*own.values()] if "globals" in names else []
    for table in tables:
        values += table.values() if "getattr" in names else map(table.get, names)
    return [*filter(is_users_code, values)]


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT


def _put(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, dict):
        owner.pop(name) if value is _ABSENT else owner.update({name: value})
    elif isinstance(owner, CellType):
        owner.cell_contents = value
    else:
        delattr(owner, name) if value is _ABSENT else setattr(owner, name, value)


class Variables:
    """Puts back those that held a real tensor, or hold a traced one. In the others a program may collect results.

    A variable's home is the Python module of its function or class. Those of one home go back together, since one may
    describe another, as a length does a cached table. So does a number that the next call would act on, wherever its
    table is.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.types = apparent.Types()
        self._snapshot = snapshot
        self._seen: dict[int, Any] = {}
        self._globals: dict[tuple[int, str], tuple[str, dict[str, Any], Any]] = {}
        self._cells: dict[tuple[int, str], tuple[str, CellType, Any]] = {}
        self._classes: list[tuple[type, dict[str, Any]]] = []
        self._codes: list[CodeType] = []
        self._stores: dict[int, _Store] = {}
        # The attributes in which a `with` block keeps its results, as in `self.output = ...`.
        self._results: list[tuple[dict[str, Any], str]] = []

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
                else:
                    self.types.add(apparent.asking_near(value.__module__))
                pending.append(vars(value).get("__wrapped__"))
            elif kind in (staticmethod, classmethod, property) or inspect.ismethod(value):
                pending.append(value.fget if kind is property else value.__func__)
            elif kind is functools.partial:
                pending += [value.func, *variables_of(value).values()]
            elif issubclass(kind, torch.nn.Module | torch.optim.Optimizer) or (
                (issubclass(kind, _CONTAINERS) or id(value) in self._stores) and self._held_tensor(value)
            ):
                pending += code_of(self._snapshot.add(value))
            elif id(value) in self._stores:
                pending += self._stores[id(value)].code

    def add_block(self, frame: FrameType) -> None:
        """Follows what the code from a `with` statement on names. What the block itself assigns is its result."""
        steps = [step for step in dis.get_instructions(frame.f_code) if step.offset >= frame.f_lasti]
        names = [
            name
            for step in steps
            if "FAST" in step.opname or step.opcode in dis.hasfree
            for name in bytecode.names_of(step)
        ]
        names += [step.argval for step in steps if step.opname.startswith(bytecode.LOADS[2:])]
        names += [name for step in steps if isinstance(step.argval, CodeType) for name in names_in(step.argval)]
        scope = syntax.variables_in(frame)
        if "type" in names and bytecode.asks_type(frame.f_code):
            self.types.add([frame.f_globals])
        values = [scope[name] for name in dict.fromkeys(names) if name in scope]
        self._keep_results(bytecode.in_block(steps, frame.f_code), scope)
        found = code_of(item for value in reached_by(values) for item in self._snapshot.add(value))
        tables = _tables_reached(frame.f_code, frame.f_globals, values)
        for value in *found, *values, *_code_picked(names_in(frame.f_code), frame.f_globals, tables):
            self.add(value)
        assigned = {name for step in steps if step.opname.startswith("STORE") for name in bytecode.names_of(step)}
        for name in assigned:
            self._globals.pop((id(frame.f_globals), name), None)
        self._cells = {key: entry for key, entry in self._cells.items() if key[1] not in assigned}

    def _keep_results(self, steps: list[dis.Instruction], scope: dict[str, Any]) -> None:
        """As in `self.output = y` and `self.outputs.append(y)`."""
        for load, step in itertools.pairwise(steps):
            if not load.opname.startswith(bytecode.LOADS) or step.opname not in ("STORE_ATTR", "LOAD_ATTR"):
                continue
            owner = scope.get(bytecode.names_of(load)[-1])
            if not has_own_state(owner) or isinstance(owner, torch.nn.Module | torch.optim.Optimizer):
                continue
            if holds(value := vars(owner).get(step.argval), torch.Tensor):
                continue
            if step.opname == "STORE_ATTR":
                self._results.append((vars(owner), step.argval))
            elif isinstance(value, _CONTAINERS) and not bytecode.is_read_in(steps, step.argval):
                called = (
                    inspect.getattr_static(owner, each.argval, None) for each in steps if type(each.argval) is str
                )
                if not any(
                    inspect.isfunction(method) and bytecode.reads(method.__code__, step.argval) for method in called
                ):
                    self._snapshot.leave_out(value)

    def _held_tensor(self, value: Any) -> bool:
        store = self._stores.get(id(value))
        return holds(value, torch.Tensor) if store is None else store.before is None

    def _add_store(self, home: str, value: Any, code: CodeType | None = None, name: str = "") -> None:
        is_container = issubclass(type(value), _CONTAINERS)
        if not (is_container or has_own_state(value)) or isinstance(value, torch.nn.Module | torch.optim.Optimizer):
            return
        if id(value) not in self._stores:
            before = None if holds(value, torch.Tensor) else Snapshot()
            held = set() if before is None else code_of(before.add(value))
            self._stores[id(value)] = _Store(home, value, before, held, [])
        self._stores[id(value)].uses.append((code if is_container else None, name))

    def _add_class(self, cls: type) -> list[Any]:
        if not is_stateful(cls) or cls.__module__.partition(".")[0] == "torch":
            return []
        self.types.add(apparent.asking_near(cls.__module__))
        self._classes.append((cls, attributes := dict(vars(cls))))
        skipped = _methods_to_skip(cls)
        followed = {
            name: value
            for name, value in attributes.items()
            if skipped.get(name) is not value and type(value) not in _INERT
        }
        for name, value in followed.items():
            if not name.startswith("__"):
                self._add_store(cls.__module__, value)
        return [*cls.__bases__, *followed.values()]

    def _add_function(self, function: Callable[..., Any]) -> list[Any]:
        code, home = function.__code__, function.__globals__.get("__name__", "")
        if home.partition(".")[0] == "metatrace":
            return []
        self._codes.append(code)
        names, found = dict.fromkeys(names_in(code)), []
        if "type" in names and bytecode.asks_type(code):
            self.types.add([function.__globals__])
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            found.append((name, value := _contents(cell)))
            self._cells.setdefault((id(cell), name), (home, cell, value))
        values = [*(value for _, value in found), *map(function.__globals__.get, names)]
        tables = _tables_reached(code, function.__globals__, values)
        for table in function.__globals__, *tables:
            for name in names:
                self._globals.setdefault((id(table), name), (home, table, table.get(name, _ABSENT)))
            found += [(name, table[name]) for name in names if name in table]
        for name, value in found:
            self._add_store(home, value, code, name)
        for value in function.__defaults__ or ():
            self._add_store(home, value)
        picked = _code_picked(names, function.__globals__, tables)
        return [*(value for _, value in found), *(function.__defaults__ or ()), *picked]

    def _changes(self) -> Iterator[tuple[str, Any, str, Any, Any]]:
        """The home, the owner, the name, and the old and the new value of each variable that was rebound."""
        for (_, name), (home, table, old) in self._globals.items():
            if (new := table.get(name, _ABSENT)) is not old:
                yield home, table, name, old, new
        for (_, name), (home, cell, old) in self._cells.items():
            if old is not _ABSENT and (new := _contents(cell)) is not old:
                yield home, cell, name, old, new
        for cls, attributes in self._classes:
            if is_unchanged(now := dict(vars(cls)), attributes):
                continue
            for name in now.keys() | attributes.keys():
                if (new := now.get(name, _ABSENT)) is not (old := attributes.get(name, _ABSENT)):
                    yield cls.__module__, cls, name, old, new

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        """The snapshot goes back too."""
        changes = [(*change, _must_go_back(*change[3:])) for change in self._changes()]
        homes = {home for home, *_, must in changes if must}
        homes |= {store.home for store in self._stores.values() if holds(store.value, TRACED) and store.is_read()}
        results = [(table, name, table[name]) for table, name in self._results if name in table]
        self._snapshot.restore()
        for store in reversed(self._stores.values()):
            if store.before is not None and store.home in homes and store.is_read():
                store.before.restore()
        for home, owner, name, old, new, must in changes:
            # A global flag may say that a library was set up, which stays.
            is_measure = type(new) in _MEASURES or (type(new) is bool and isinstance(owner, type))
            is_state = is_measure and any(bytecode.is_carried(code, name) for code in self._codes)
            if must or is_state or (home in homes and not _is_code(old) and not _is_code(new)):
                _put(owner, name, old)
        for result in results:
            _put(*result)
        self._stores.clear()
