"""Reads from a command line which files another program would overwrite or remove."""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Iterator
from itertools import groupby, pairwise

_SHELLS = {"sh", "bash", "dash", "zsh"}
_REDIRECTIONS = {">", ">|", "&>", ">&"}
_OUTPUT_OPTIONS = {"-o", "--output", "of"}
_REMOVERS = {"rm", "unlink"}
_COPIERS = {"cp", "mv", "rsync", "scp", "ln"}


def _changes_by_shell(line: str, folder: str) -> Iterator[tuple[str, str]]:
    lexer = shlex.shlex(os.path.expandvars(line).replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        tokens = list(lexer)
    except ValueError:  # Quotes that only a shell can pair, as in a here-document.
        tokens = line.split()
    for _, command in groupby(tokens, key=lambda token: not token.strip(";&|()")):
        words, given = [], iter(command)
        for word in given:
            if word in _REDIRECTIONS:
                yield "overwrite", os.path.join(folder, os.path.expanduser(next(given, "")))
            elif not word.strip("<>&"):
                next(given, "")
            else:
                words += sorted(glob.glob(os.path.expanduser(word), root_dir=folder)) or [word]
        if words[:1] == ["cd"]:
            folder = os.path.join(folder, words[-1])
        yield from changes_by(words, folder)


def changes_by(words: list[str], folder: str) -> Iterator[tuple[str, str]]:
    """Each is a verb and a path. The program may stand behind another, as in `nice rm` or `aws s3 cp`."""
    for option, value in pairwise(part for word in words for part in word.split("=", 1)):
        if option in _OUTPUT_OPTIONS:
            yield "overwrite", os.path.join(folder, value)
    for position, program in enumerate(map(os.path.basename, words)):
        rest = words[position + 1 :]
        paths = [os.path.join(folder, word) for word in rest if word and not word.startswith("-")]
        if program in _SHELLS:
            for option, line in pairwise(rest):
                if re.fullmatch(r"-\w*c", option):
                    yield from _changes_by_shell(line, folder)
        elif program in _REMOVERS:
            yield from (("remove", path) for path in paths)
        elif program == "truncate" or (program == "tee" and not {"-a", "--append"} & {*rest}):
            yield from (("overwrite", path) for path in paths)
        elif program in _COPIERS and paths:
            *sources, target = paths
            yield from (("rename", source) for source in sources if program == "mv")
            yield from (("overwrite", os.path.join(target, os.path.basename(source))) for source in sources)
            yield "overwrite", target
