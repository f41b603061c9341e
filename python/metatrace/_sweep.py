"""The sizes of `Graph.sweep`, in the text that the command takes."""

from __future__ import annotations

import csv
import io
import itertools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ._core import MOST_SWEEP_ROWS, InputError

# For each size its values, or a string as `--grid` takes it.
Grid = Mapping[str, Iterable[int] | int | str]
# A CSV file, or a mapping from names to sizes for each point.
SizeList = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

# One more than a sweep may have, so that an endless iterable is refused.
TOO_MANY = MOST_SWEEP_ROWS + 1


def grid_text(grid: Grid) -> list[str]:
    if not isinstance(grid, Mapping):
        raise TypeError('a grid must map names to values, as in {"batch": [1, 8], "seq": "128..4096:x2"}')
    return [f"{name}={_values_text(name, values)}" for name, values in grid.items()]


def _values_text(name: str, values: Iterable[int] | int | str) -> str:
    if isinstance(values, str) or not isinstance(values, Iterable):
        return str(values)
    texts = [f"{value}" for value in itertools.islice(values, TOO_MANY)]
    if not texts:
        raise InputError(f"the size {name} is given no values")
    return ", ".join(texts)


def table_text(sizes: SizeList) -> bytes:
    if isinstance(sizes, str | os.PathLike):
        return Path(sizes).read_bytes()
    rows = list(itertools.islice(sizes, TOO_MANY))
    if not rows or not all(isinstance(row, Mapping) and row.keys() == rows[0].keys() for row in rows):
        raise InputError('sizes must be mappings with the same names, as in [{"batch": 1, "seq": 128}]')
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()
