"""Reads from a command, and from the shell scripts that it runs, whether a Python in it would miss the protection."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from itertools import dropwhile, pairwise, takewhile
from pathlib import Path

from .._trace.shell import commands_in

STARTUP = os.path.join(os.path.dirname(__file__), "startup")
PATH = "PYTHONPATH"
_SHELL = r"(ba|da|z)?sh"
_SETTERS = ("env", "export", "declare", "typeset", "local", "readonly")
_TAKE_VALUES = ("-W", "-X")
_MOST_SCRIPT_BYTES = 1 << 20


def _is_assignment(word: str) -> bool:
    return bool(re.match(r"\w+=", word))


def _drops_path(words: list[str]) -> Iterator[str]:
    names = list(map(os.path.basename, words))
    settings = list(takewhile(_is_assignment, words))
    for index in (index for index, name in enumerate(names) if name in _SETTERS):
        settings += takewhile(lambda word: _is_assignment(word) or word.startswith("-"), words[index + 1 :])
    for word in settings:
        name, _, value = word.partition("=")
        # A form such as `${PYTHONPATH:-}` is not expanded.
        if name == PATH and STARTUP not in value and "${" + PATH not in value:
            yield word
    if names[:1] == ["unset"] and PATH in words:
        yield f"unset {PATH}"
    if "env" in names and ("-i" in settings or ("-u", PATH) in pairwise(words)):
        yield "an environment that env has emptied"


def _isolating_options(words: list[str]) -> Iterator[str]:
    for index in (index for index, word in enumerate(words) if re.fullmatch(r"python[\d.]*", os.path.basename(word))):
        for before, option in pairwise(words[index:]):
            if before in ("-c", "-m") or not (option.startswith("-") or before in _TAKE_VALUES):
                break
            if re.match(r"-[^cmWX-]*[IES]", option):
                yield option


def _text_of(path: str) -> str:
    is_script = os.path.isfile(path) and os.access(path, os.R_OK) and os.path.getsize(path) <= _MOST_SCRIPT_BYTES
    return os.fsdecode(Path(path).read_bytes()) if is_script else ""


def _shell_texts(words: list[str], folder: str) -> Iterator[str]:
    """What a shell is given with `-c` or as a file, and each shell script that the command names, as after `nohup`."""
    words = list(dropwhile(_is_assignment, words))
    for index, word in enumerate(words):
        text = _text_of(os.path.join(folder, word) if os.sep in word else shutil.which(word) or "")
        if re.match(rf"#!.*\b{_SHELL}\b", text):
            yield text
        if not (re.fullmatch(_SHELL, os.path.basename(word)) or (index == 0 and word in ("source", "."))):
            continue
        # An option may take a value, as in `-o pipefail`.
        for before, operand in pairwise(words[index:]):
            if text := operand if re.fullmatch(r"-\w*c", before) else _text_of(os.path.join(folder, operand)):
                yield text
                break


def hindrances(words: list[str], folder: str, outer: tuple[str, ...] = ()) -> Iterator[str]:
    """The words that keep a Python from finding the start-up module. `outer` has the scripts that run this command."""
    yield from _drops_path(words)
    yield from _isolating_options(words)
    for text in _shell_texts(words, folder):
        for command in commands_in(text, folder) if text not in outer else ():
            yield from hindrances(command.words, command.folder, (*outer, text))
