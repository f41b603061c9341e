"""`type`, as the program's modules see it in a trace: it gives the class that a size or a tensor has in eager."""

from __future__ import annotations

import functools
import inspect
import linecache
import operator
import re
import sys
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from .._core import Author
from . import bytecode
from .locations import author_of
from .numbers import PLAIN
from .proxy import Proxy, plain_class

_TEST = re.compile(r"\btype\(.*\) *(is|in|not in|==|!=) .*\b(int|float|bool|Tensor|Parameter)\b")
_APPARENT = {id(kind): plain for kind, plain in PLAIN.items()}


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) == 3:
        name, bases, attributes = args
        return type(name, bases, {"__module__": sys._getframe(1).f_globals.get("__name__")} | attributes, **kwargs)
    # By id, since a class need not be hashable.
    return plain_class(*args) if (kind := type(*args, **kwargs)) is Proxy else _APPARENT.get(id(kind), kind)


class _Called(str):
    """A key in a module's globals that only a call finds. Any other use, such as `kind is type`, gets the built-in."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        frame = sys._getframe(1)
        is_called = str.__eq__(self, other) is True and frame.f_lasti in bytecode.type_calls(frame.f_code)
        # The program may have made its own variable of that name since.
        return is_called and "type" not in frame.f_globals


_NAME = _Called("type")


@functools.cache
def _has_test(file: str) -> bool:
    lines = linecache.getlines(file) if author_of(file) is Author.PROGRAM else ()
    return any(_TEST.search(line) for line in lines if "type(" in line)


@functools.cache
def asking_near(module: str) -> list[dict[str, Any]]:
    """Of a module and those whose functions it imports, the globals of each that tests for a number or a tensor."""
    own = getattr(sys.modules.get(module), "__dict__", {})
    imported = (inspect.unwrap(value) for value in list(own.values()) if type(value) is FunctionType)
    tables = {id(table): table for table in (own, *(getattr(each, "__globals__", own) for each in imported))}
    return [table for table in tables.values() if _has_test(table.get("__file__") or "")]


def _rebuild(table: dict[str, Any]) -> None:
    """Python reads globals more slowly once they have had such a key. No other thread runs between these steps."""
    saved: dict[str, Any] = {}
    steps: list[Any] = [
        functools.partial(saved.update, table.items()),
        table.clear,
        functools.partial(table.update, saved),
    ]
    list(map(operator.call, steps))


class Types:
    """Shadows the built-in name in modules' globals, while it is entered."""

    def __init__(self) -> None:
        self._tables: dict[int, dict[str, Any]] = {}
        self._is_entered = False

    def add(self, tables: Iterable[dict[str, Any]]) -> None:
        for table in tables:
            if "type" not in table:
                self._tables[id(table)] = table
                if self._is_entered:
                    table[_NAME] = _type

    def __enter__(self) -> None:
        self._is_entered, tables, self._tables = True, self._tables, {}
        self.add(tables.values())

    def __exit__(self, *_: object) -> None:
        self._is_entered = False
        for table in self._tables.values():
            if table.pop(_NAME, None):
                _rebuild(table)
