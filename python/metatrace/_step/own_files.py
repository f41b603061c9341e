"""Keeps a trace's output off the files that its model comes from."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._core import InputError

# What lies beside a Transformers config and belongs to the model.
_MODEL_FILE = re.compile(
    r".*(\.(safetensors|bin|pt|pth|ckpt|gguf|h5|msgpack|onnx|model|py)|config\.json|\.index\.json)"
    r"|(tokenizer|vocab|merges|special_tokens_map|added_tokens)\.(json|txt)"
)


@contextlib.contextmanager
def spared_by(output: str, model: str) -> Iterator[None]:
    """Raises InputError at the end if `output` is a file that was read or imported meanwhile, or one of the model's."""
    if not os.path.exists(output):
        yield
        return
    opened: set[str] = set()
    is_watching = True

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if is_watching and event == "open" and not isinstance(arguments[0], int):
            opened.add(os.fsdecode(arguments[0]))

    sys.addaudithook(watch)  # A hook cannot be removed.
    try:
        yield
    finally:
        is_watching = False
    folders = {
        Path(path).parent for path in opened if Path(path) == Path(model) or os.path.basename(path) == "config.json"
    }
    beside = [path for folder in folders for path in folder.glob("*") if _MODEL_FILE.fullmatch(path.name)]
    # A lazy module would answer `getattr` with an import.
    imported = [getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]]
    for path in (*opened, *beside, *imported):
        if path and os.path.exists(path) and os.path.samefile(path, output):
            raise InputError(f"{output} is one of the model's own files, so give the output another name")
