"""Traced tensors in caches that the program was not seen to reach. A real run would find them there later."""

from __future__ import annotations

import ast
import contextlib
import functools
import gc
import linecache
import sys
from collections import deque
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

from .._core import Recorder
from . import numbers
from .proxy import Proxy
from .state import is_library_file, is_stateful, is_tensor_type, is_users_code

_Cached = type(functools.cache(len))
_CONTAINERS = (dict, list, tuple, set, deque)
_CLOSURES = (FunctionType, MethodType, CellType, functools.partial)
TRACED = (Proxy, *numbers.PLAIN)
_KEPT = (dict, tuple, list, *TRACED)


@functools.cache
def _is_holder(kind: type) -> bool:
    return issubclass(kind, (*_CONTAINERS, *_CLOSURES)) or is_stateful(kind) or is_tensor_type(kind)  # type: ignore[arg-type]


def holds(value: Any, kinds: type | tuple[type, ...]) -> bool:
    """Whether it is of such a type, or has one in a nest of containers, objects and closures."""
    pending, seen = [value], set()
    while pending:
        if issubclass(kind := type(item := pending.pop()), kinds):
            return True
        if _is_holder(kind) and id(item) not in seen:  # type: ignore[arg-type]
            seen.add(id(item))
            pending += (item.__closure__ or ()) if kind is FunctionType else gc.get_referents(item)
    return False


def forget_modules(modules: list[ModuleType]) -> None:
    """The user's that were imported in the mode, if any holds a traced tensor. The next import is then a real one."""
    values = [value for module in modules for value in vars(module).values()]
    classes = [dict(vars(value)) for value in values if isinstance(value, type) and is_users_code(value)]
    defaults = [value.__defaults__ for value in values if type(value) is FunctionType]
    if not holds([values, classes, defaults], TRACED):
        return
    for module in modules:
        package, _, name = module.__name__.rpartition(".")
        sys.modules.pop(module.__name__, None)
        if getattr(sys.modules.get(package), name, None) is module:
            delattr(sys.modules[package], name)


def _is_entry(entry: Any) -> bool:
    """Looks only as deep as a key and a value of a cache usually go."""
    parts = (part for item in entry for part in (item if type(item) in (tuple, list) and len(item) < 16 else (item,)))
    return any(type(part) in TRACED for part in parts)


def _reset(names: dict[str, Any], name: str) -> None:
    """A library's global, and those that a function declares with it, get the constants that they started with."""
    tree = ast.parse("".join(linecache.getlines(names["__file__"])))
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    declared = ({n for node in ast.walk(f) if isinstance(node, ast.Global) for n in node.names} for f in functions)
    together = {each for group in declared if name in group for each in group}
    for statement in tree.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                values = getattr(statement.value, "elts", ()) if isinstance(target, ast.Tuple) else [statement.value]
                for part, value in zip(getattr(target, "elts", [target]), values, strict=False):
                    if isinstance(part, ast.Name) and part.id in together:
                        with contextlib.suppress(ValueError):
                            names[part.id] = ast.literal_eval(value)


def empty_caches(recorder: Recorder) -> None:
    """Every `lru_cache`, and what libraries keep in globals. The search takes about 0.1 s."""
    was_hashed, numbers.Integer.was_hashed = numbers.Integer.was_hashed, False
    if not (recorder.has_live_tensors or was_hashed):
        return
    for cache in [each for each in gc.get_objects() if type(each) is _Cached]:
        # It also refers to its function, and to a table of its attributes.
        own = id(vars(cache)), id(vars(cache).get("__wrapped__"))
        entries = (each for each in gc.get_referents(cache) if id(each) not in own)
        if cache.cache_info().currsize > 0 and holds(list(entries), TRACED):
            cache.cache_clear()
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", {})
        if not (names.get("__file__") and is_library_file(names["__file__"])):
            continue
        for name, held in [entry for entry in list(names.items()) if type(entry[1]) in _KEPT]:
            if type(held) is not dict:
                if _is_entry((held,)):
                    _reset(names, name)
            elif held and _is_entry(next(reversed(held.items()))):
                kept = {key: value for key, value in held.items() if not _is_entry((key, value))}
                held.clear()
                held.update(kept)
