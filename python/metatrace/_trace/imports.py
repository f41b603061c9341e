"""Python modules: what a trace leaves in a library's globals, and in those of the user's that it imports."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from .._core import Author
from .leftovers import TRACED, holds
from .locations import author_of
from .reach import Reach
from .state import is_library_file, is_unchanged, is_users_code, is_users_module
from .variables import is_code

_GLOBAL = re.compile(rb"\n[ \t]+global \w")


@functools.cache
def _rebinds_globals(file: str) -> bool:
    with contextlib.suppress(OSError):
        return (
            is_library_file(file)
            and author_of(file) is Author.PROGRAM
            and bool(_GLOBAL.search(Path(file).read_bytes()))
        )
    return False


def _may_keep_tensors(module: Any) -> bool:
    """In the globals of a library that uses PyTorch."""
    names = vars(module) if type(module) is ModuleType else {}
    return "torch" in names and _rebinds_globals(names.get("__file__") or "")


@functools.lru_cache(maxsize=1)
def _libraries(_count: int, _last: object) -> list[dict[str, Any]]:
    """The arguments tell when `sys.modules` has changed."""
    return [vars(module) for module in list(sys.modules.values()) if _may_keep_tensors(module)]


def _holds_traced(module: ModuleType) -> bool:
    values = [*vars(module).values()]
    classes = [dict(vars(value)) for value in values if isinstance(value, type) and is_users_code(value)]
    return holds([values, classes, [value.__defaults__ for value in values if type(value) is FunctionType]], TRACED)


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
        libraries = _libraries(len(sys.modules), next(reversed(sys.modules.values())))
        self._globals = [(names, names.copy()) for names in libraries]
        self._new: list[ModuleType] = []
        # While an import is under way, modules are only half made. These wait until it ends.
        self._waiting: list[ModuleType] | None = None

    def add_library(self, module: Any) -> None:
        if _may_keep_tensors(module):
            self._globals.append((vars(module), vars(module).copy()))

    def load_users(self, load: Callable[[], Any]) -> Any:
        outer, self._waiting = self._waiting, []
        try:
            module = load()
            if is_users_module(module) and author_of(vars(module).get("__file__") or "") is Author.PROGRAM:
                self._new.append(module)
                self._waiting.append(module)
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
        """Where a global has got a traced value, all that were rebound go back."""
        for names, before in self._globals:
            if is_unchanged(names, before):
                continue
            changed = {name: new for name, new in names.items() if before.get(name) is not new and not is_code(new)}
            if holds(changed, TRACED):
                for name in changed:
                    names.update({name: before[name]}) if name in before else names.pop(name)

    def _forget_modules(self) -> None:
        """The new ones that hold a traced tensor, their submodules and their users. The next import is real."""
        if not (gone := {module.__name__ for module in self._new if _holds_traced(module)}):
            return
        uses = [(name, name.rpartition(".")[0]) for name in list(sys.modules)]
        uses += [(module.__name__, used) for module in self._new for used in _modules_used(module)]
        while more := {name for name, used in uses if used in gone} - gone:
            gone |= more
        for name in gone:
            module, (package, _, last) = sys.modules.pop(name, None), name.rpartition(".")
            if module and getattr(sys.modules.get(package), last, None) is module:
                delattr(sys.modules[package], last)
