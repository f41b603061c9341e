"""Reads from a command line which files another program would overwrite or remove."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from itertools import chain, dropwhile, pairwise

from .shell import commands_in

_SHELLS = {"sh", "bash", "dash", "zsh"}
# Their arguments name no program to run, and `-o` is no output.
_READERS = {"echo", "printf", "grep", "egrep", "rg", "ls", "unzip", "test", "[", "[["}
_COPIERS = {"cp", "mv", "rsync", "scp", "ln"}
_OUTPUT_OPTION = "-o|--output"
_OUTPUT_OPTIONS = {
    "curl": "-[A-Za-z]*o|--output",
    "dd": "of",
    "tar": "-?[A-Za-z]*c[A-Za-z]*f",
    "wget": "-[A-Za-z]*[oO]|--output-document",
}
_OTHERS = {"rm", "unlink", "gzip", "bzip2", "xz", "truncate", "tee", "sed", "find"}
_KNOWN = {*_SHELLS, *_READERS, *_COPIERS, *_OUTPUT_OPTIONS, *_OTHERS}


def _has(arguments: list[str], letter: str, name: str) -> bool:
    return any(re.fullmatch(rf"-[A-Za-z]*{letter}[^-]*|--{name}(=.*)?", word) for word in arguments)


def _copies(program: str, arguments: list[str], operands: list[str], folder: str) -> Iterator[tuple[str, str]]:
    target = dict(pairwise(arguments)).get("-t", operands[-1]) if program in ("cp", "mv", "ln") else operands[-1]
    sources = [operand for operand in operands if operand != target]
    yield from (("rename", source) for source in sources if program == "mv")
    if not _has(arguments, "f", "force") if program == "ln" else _has(arguments, "n", "no-clobber"):
        return
    for source in sources:
        is_into = os.path.isdir(os.path.join(folder, target))
        name = os.path.basename(source if program == "rsync" else source.rstrip("/"))
        yield "overwrite", (copy := os.path.join(target, name) if is_into else target)
        for inner in glob.iglob("**", root_dir=os.path.join(folder, source), recursive=True, include_hidden=True):
            yield "overwrite", os.path.join(copy, inner)


def _effect_on_operands(program: str, arguments: list[str]) -> str | None:
    match program:
        case "rm" | "unlink":
            return "remove"
        case "gzip" | "bzip2" | "xz" if not _has(arguments, "[cklt]", "(stdout|keep|list|test)"):
            return "remove"
        case "truncate":
            return "overwrite"
        case "tee" if not _has(arguments, "a", "append"):
            return "overwrite"
        case "sed" if _has(arguments, "i", "in-place"):
            return "overwrite"
    return None


def _outputs(words: list[str], pattern: str) -> Iterator[tuple[str, str]]:
    parts = pairwise(part for word in words for part in word.split("=", 1))
    return (("overwrite", path) for option, path in parts if re.fullmatch(pattern, option))


def _changes(program: str, arguments: list[str], folder: str) -> Iterator[tuple[str, str]]:
    """Paths are relative to `folder`."""
    operands = [word for word in arguments if word and not word.startswith("-")]
    if program in _OUTPUT_OPTIONS:
        yield from _outputs(arguments, _OUTPUT_OPTIONS[program])
    elif program in _COPIERS and operands:
        yield from _copies(program, arguments, operands, folder)
    elif program == "find" and {"-delete", "rm"} & {*arguments}:
        yield "remove", operands[0] if arguments[:1] == operands[:1] else folder
    elif verb := _effect_on_operands(program, arguments):
        yield from ((verb, path) for path in operands)


def changes_by(words: list[str], folder: str) -> Iterator[tuple[str, str]]:
    """Each is a verb and a path. A known program may stand behind another, as in `nice rm` or `aws s3 cp`."""
    folder = os.path.join(os.getcwd(), folder)
    known = list(dropwhile(lambda word: os.path.basename(word) not in _KNOWN, words))
    program = os.path.basename(known[0]) if known else ""
    changes = chain(_outputs(words[: len(words) - len(known)], _OUTPUT_OPTION), _changes(program, known[1:], folder))
    yield from ((verb, os.path.join(folder, path)) for verb, path in changes)
    for option, line in pairwise(known[1:] if program in _SHELLS else ()):
        for command in commands_in(line, folder) if re.fullmatch(r"-\w*c", option) else ():
            yield from (("overwrite", os.path.join(command.folder, path)) for path in command.outputs)
            yield from changes_by(command.words, command.folder)
