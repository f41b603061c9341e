"""Splits a line of shell into its commands, without running any of it."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_HERE_DOCUMENT = re.compile(r"""<<-?\s*['"]?(\w+)['"]?(.*)\n(?:.*\n)*?\t*\1$""", re.MULTILINE)
_PIECE = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s;&|()<>`'"\\]+""", re.DOTALL)
_TOKEN = re.compile(
    rf"\#[^\n]*|(?P<redirection>(?:\d*|&)(?:>[>|&]?|<[<&]*))|(?P<end>&&|\|\||[;&|()`\n])|(?P<word>(?:{_PIECE.pattern})++)",
    re.DOTALL,
)
_FILE_TESTS = {"-e": os.path.exists, "-f": os.path.isfile, "-d": os.path.isdir}
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "{", "!"}


@dataclass
class Command:
    folder: str
    words: list[str] = field(default_factory=list)
    # The files that its redirections truncate.
    outputs: list[str] = field(default_factory=list)


def _expanded(word: str, folder: str) -> list[str]:
    text = pattern = ""
    for piece in _PIECE.findall(os.path.expanduser(word)):
        if piece[0] in "'\\":
            part = piece[1:-1] if piece[0] == "'" else piece[1]
        else:
            part = os.path.expandvars(piece[1:-1] if piece[0] == '"' else piece)
        text += part
        pattern += glob.escape(part) if piece[0] in "'\"\\" else part
    return sorted(glob.glob(pattern, root_dir=folder)) or [text]


def _outcome(command: Command) -> bool | None:
    """That of a test such as `[ ! -f path ]`. None for any other command."""
    match [word for word in command.words if word != "]"]:
        case ["[" | "[[" | "test", *negations, test, path] if test in _FILE_TESTS and negations in ([], ["!"]):
            return _FILE_TESTS[test](os.path.join(command.folder, path)) != bool(negations)
    return None


def commands_in(line: str, folder: str) -> Iterator[Command]:
    """Leaves out one that a test of a file skips, as in `[ -f a ] || cp b a`."""
    command, outer, redirection, is_skipped = Command(folder), [], "", False
    for token in _TOKEN.finditer(_HERE_DOCUMENT.sub(r"\2", line).replace("\\\n", "") + "\n"):
        if (word := token["word"]) and redirection:
            is_descriptor = redirection.endswith("&") and re.fullmatch(r"\d+|-", word)
            if redirection.lstrip("&0123456789") in (">", ">|", ">&") and not is_descriptor:
                command.outputs += _expanded(word, folder)
        elif word and (command.words or word not in _KEYWORDS):
            command.words += _expanded(word, folder)
        elif end := token["end"]:
            if not is_skipped:
                yield command
            if command.words[:1] == ["cd"]:
                folder = os.path.join(folder, command.words[-1])
            if end == "(":
                outer.append(folder)
            elif end == ")" and outer:
                folder = outer.pop()
            is_skipped = (_outcome(command), end) in ((True, "||"), (False, "&&"))
            command = Command(folder)
        redirection = token["redirection"]
