"""Python modules: what a trace leaves in a library's globals, and in those of the user's that it imports."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from .._core import Author
from .leftovers import TRACED, holds
from .locations import author_of
from .reach import ABSENT, Reach
from .state import is_library_file, is_users_code, is_users_module
from .variables import is_code, put

_GLOBAL = re.compile(rb"\n[ \t]+global ([\w, ]+)")


@functools.cache
def _declared_global(file: str) -> frozenset[str]:
    if is_library_file(file) and author_of(file) is Author.PROGRAM:
        with contextlib.suppress(OSError):
            return frozenset(re.findall(r"\w+", b" ".join(_GLOBAL.findall(Path(file).read_bytes())).decode()))
    return frozenset()


def _library_globals(module: Any) -> list[tuple[dict[str, Any], str]]:
    """Those that its functions rebind, if it is a library's that uses PyTorch."""
    table = vars(module) if type(module) is ModuleType else {}
    return [(table, name) for name in _declared_global(table.get("__file__") or "")] if "torch" in table else []


@functools.lru_cache(maxsize=1)
def _all_library_globals(_count: int, _last: str, _identity: int) -> list[tuple[dict[str, Any], str]]:
    """The arguments tell when `sys.modules` has changed."""
    return [each for module in list(sys.modules.values()) for each in _library_globals(module)]


def _holds_traced(module: ModuleType) -> bool:
    values = [*vars(module).values()]
    classes = [dict(vars(value)) for value in values if isinstance(value, type) and is_users_code(value)]
    return holds([values, classes], TRACED)


def _modules_used(module: ModuleType) -> set[str]:
    """The modules from which it has taken a name. It does not depend on its own submodules."""
    own, values = module.__name__, [*vars(module).values()]
    others = {value.__name__ for value in values if type(value) is ModuleType}
    code = (value if is_users_code(value) else type(value) for value in values)
    homes = {str(getattr(each, "__module__", "")) for each in code}
    return {*homes, *(name for name in others if not name.startswith(f"{own}."))}


class Imports:
    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        last = next(reversed(sys.modules))
        variables = _all_library_globals(len(sys.modules), last, id(sys.modules[last]))
        self._globals = [(table, name, table.get(name, ABSENT)) for table, name in variables]
        self._new: list[ModuleType] = []
        # The names of those among them that made traced tensors as they were imported.
        self._spoilt: set[str] = set()
        # While an import is under way, modules are only half made. These wait until it ends.
        self._waiting: list[ModuleType] | None = None

    def add_library(self, module: Any) -> None:
        self._globals += [(table, name, table.get(name, ABSENT)) for table, name in _library_globals(module)]

    def load_users(self, load: Callable[[], Any]) -> Any:
        outer, self._waiting = self._waiting, []
        try:
            module = load()
            if is_users_module(module) and author_of(vars(module).get("__file__") or "") is Author.PROGRAM:
                self._new.append(module)
                self._waiting.append(module)
                if _holds_traced(module):
                    self._spoilt.add(module.__name__)
        finally:
            loaded, self._waiting = self._waiting, outer
            self._reach.add(found=loaded) if outer is None else outer.extend(loaded)
        return module

    def by_name(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if is_users_module(module := original(*args, **kwargs)) and self._waiting is None:
            self._reach.add(found=[module])
        return module

    def close(self) -> None:
        self._restore_libraries()
        self._forget_modules()

    def _restore_libraries(self) -> None:
        """Where a global has got a traced value, all of that module go back."""
        changed = [(table, name, old) for table, name, old in self._globals if table.get(name, ABSENT) is not old]
        spoilt = {id(table) for table, name, _ in changed if holds(table.get(name), TRACED)}
        for table, name, old in changed:
            if id(table) in spoilt and not is_code(table.get(name)):
                put(table, name, old)

    def _forget_modules(self) -> None:
        """Those that are spoilt, their submodules and their users. The next import is real."""
        if not (gone := self._spoilt):
            return
        uses = [(name, name.rpartition(".")[0]) for name in list(sys.modules)]
        uses += [(module.__name__, used) for module in self._new for used in _modules_used(module)]
        while more := {name for name, used in uses if used in gone} - gone:
            gone |= more
        for name in gone:
            module, (package, _, last) = sys.modules.pop(name, None), name.rpartition(".")
            if module and getattr(sys.modules.get(package), last, None) is module:
                delattr(sys.modules[package], last)
