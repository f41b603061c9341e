"""Keeps a trace's output off the files that its model comes from."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._core import InputError, file_listeners

# Libraries open these from C++ or Rust, which raises no audit event.
_WEIGHTS = re.compile(r".*\.(safetensors|bin|pt|pt2|pth|ckpt|gguf|h5|hdf5|msgpack|onnx|distcp)")
# What else lies beside a Transformers config and belongs to the model.
_MODEL_FILE = re.compile(
    r".*(\.(model|py|jinja|tiktoken)|config\.json|\.index\.json)"
    r"|(tokenizer|vocab|merges|special_tokens_map|added_tokens|chat_template)\.(json|txt)"
)


def _is_saved_graph(path: str) -> bool:
    with open(path, "rb") as file:
        return b'"meta-trace graph"' in file.read(64)


@contextlib.contextmanager
def spared_by(output: str, model: str) -> Iterator[None]:
    """Raises InputError at the end if `output` is a file that was read or imported meanwhile, or one of the model's."""
    if not os.path.isfile(output) or (os.access(output, os.R_OK) and _is_saved_graph(output)):
        yield
        return
    if _WEIGHTS.fullmatch(output) and os.path.getsize(output):
        raise InputError(f"{output} may be one of the model's own files, so give the output another name")
    opened: set[str] = set()

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            opened.add(os.path.abspath(os.fsdecode(arguments[0])))

    config = os.path.abspath(model)
    file_listeners().append(watch)
    try:
        yield
    finally:
        file_listeners().remove(watch)
    folders = {Path(path).parent for path in opened if path == config or os.path.basename(path) == "config.json"}
    files = [path for folder in folders for path in folder.glob("*")]
    beside = [path for path in files if _WEIGHTS.fullmatch(path.name) or _MODEL_FILE.fullmatch(path.name)]
    # A lazy module would answer `getattr` with an import.
    imported = [getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]]
    for path in (*opened, *beside, *imported):
        if path and os.path.exists(path) and os.path.samefile(path, output):
            raise InputError(f"{output} is one of the model's own files, so give the output another name")
