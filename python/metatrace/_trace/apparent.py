"""`type`, as the program's modules see it in a trace: it gives the class that a size or a tensor has in eager."""

from __future__ import annotations

import copyreg
import functools
import inspect
import linecache
import re
import sys
from collections.abc import Iterable
from types import FunctionType, GenericAlias
from typing import Any

from .._core import Author
from .locations import author_of
from .numbers import PLAIN
from .proxy import Proxy, plain_class

_TEST = re.compile(r"\btype\(.*\) *(is|in|not in|==|!=) .*\b(int|float|bool|Tensor|Parameter)\b")


class _Asking(type):
    """The class of `_Type` alone. A metaclass that the program derives from that gets the real `type` as its base."""

    def __new__(cls, name: str, bases: tuple[type, ...], attributes: dict[str, Any], **options: Any) -> Any:
        return type(name, tuple(type if base is _Type else base for base in bases), attributes, **options)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1:
            name, bases, attributes = args
            return type(name, bases, {"__module__": sys._getframe(1).f_globals.get("__name__")} | attributes, **kwargs)
        if (kind := type(args[0])) is Proxy:
            return plain_class(args[0])
        return _APPARENT.get(id(kind), kind)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, type)

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(other, type)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is type

    def __hash__(cls) -> int:
        return hash(type)

    def __getitem__(cls, item: Any) -> GenericAlias:
        return GenericAlias(type, item)


_Type = type.__new__(_Asking, "type", (type,), {"__module__": "builtins"})
copyreg.pickle(_Asking, lambda _: (type, (int,)))  # type: ignore[arg-type, return-value]
# By id, since a class need not be hashable.
_APPARENT: dict[int, type] = {id(kind): plain for kind, plain in (*PLAIN.items(), (type, _Type))}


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


class Types:
    """Shadows the built-in name in modules' globals, while it is entered."""

    def __init__(self) -> None:
        self._tables: list[dict[str, Any]] = []
        self._is_entered = False

    def add(self, tables: Iterable[dict[str, Any]]) -> None:
        for table in tables:
            if "type" not in table:
                self._tables.append(table)
                if self._is_entered:
                    table["type"] = _Type

    def __enter__(self) -> None:
        self._is_entered, tables, self._tables = True, self._tables, []
        self.add(tables)

    def __exit__(self, *_: object) -> None:
        self._is_entered = False
        for table in self._tables:
            if table.get("type") is _Type:
                del table["type"]
