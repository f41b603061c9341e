"""Traced tensors in caches that the program was not seen to reach. A real run would find them there later."""

from __future__ import annotations

import functools
import gc
import sys
from collections import deque
from typing import Any

from .._core import Recorder
from . import numbers
from .proxy import Proxy
from .state import is_library_file

_Cached = type(functools.cache(len))
_CONTAINERS = (dict, list, tuple, set, deque)
TRACED = (Proxy, *numbers.PLAIN)


def holds(value: Any, kinds: type | tuple[type, ...]) -> bool:
    """Whether it is of such a type, or a nest of containers that has one."""
    pending, seen = [value], set()
    while pending:
        if issubclass(type(item := pending.pop()), kinds):
            return True
        if issubclass(type(item), _CONTAINERS) and id(item) not in seen:
            seen.add(id(item))
            pending.extend((*item, *item.values()) if isinstance(item, dict) else item)
    return False


def _is_entry(entry: Any) -> bool:
    """Looks only as deep as a key and a value of a cache usually go."""
    parts = (part for item in entry for part in (item if type(item) in (tuple, list) and len(item) < 16 else (item,)))
    return any(type(part) in TRACED for part in parts)


def empty_caches(recorder: Recorder) -> None:
    """Every `lru_cache`, and the dictionaries that libraries keep as globals. The search takes about 0.1 s."""
    was_hashed, numbers.Integer.was_hashed = numbers.Integer.was_hashed, False
    if not (recorder.has_live_tensors or was_hashed):
        return
    for cache in [each for each in gc.get_objects() if type(each) is _Cached]:
        # It also refers to its function, and to a table of its attributes.
        entries = (each for each in gc.get_referents(cache) if each is not vars(cache))
        if cache.cache_info().currsize > 0 and any(holds(each, TRACED) for each in entries):
            cache.cache_clear()
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", {})
        if not (names.get("__file__") and is_library_file(names["__file__"])):
            continue
        for table in [value for value in list(names.values()) if type(value) is dict and value]:
            if _is_entry(next(reversed(table.items()))):
                kept = {key: value for key, value in table.items() if not _is_entry((key, value))}
                table.clear()
                table.update(kept)
