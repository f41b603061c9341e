"""Tells whether a script's error comes from a save that was skipped, and so would not be raised in a real run."""

from __future__ import annotations

import os
import re
import subprocess
import traceback
from collections.abc import Iterator

from .._trace.file_watch import is_path
from .saved_names import SavedNames


def _paths_in(error: BaseException) -> Iterator[str]:
    """A folder may be called `out` or `model`, so such a word counts only if the function that raises holds it."""
    is_of_files = isinstance(error, OSError | subprocess.CalledProcessError)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][-1:]
    values = [value for frame in frames if frame.f_locals is not frame.f_globals for value in frame.f_locals.values()]
    held = {os.fsdecode(value) for value in values if is_path(value)}
    for word in re.findall(r"""[^\s\0'"`,:;()\[\]]+""", str(error)):
        if (word := word.rstrip(".")) and (is_of_files or word in held or os.sep in word or "." in word):
            yield word
    if isinstance(error, OSError) and is_path(error.filename):
        yield os.fsdecode(error.filename)


def missed_save(error: BaseException, names: SavedNames) -> str | None:
    """The skipped save that the error or its cause names, or whose folder it names."""
    if not (names.files or names.folders) or isinstance(error, FileExistsError):
        return None
    errors = filter(None, (error, error.__cause__ or error.__context__))
    paths = {names.resolved(path) for each in errors for path in _paths_in(each)}
    saves, here = [*names.files, *sorted(names.folders)], os.getcwd()
    found = [save for save in saves if save in paths]
    found += [save for save in names.folders - {here} if any(path.startswith(save + os.sep) for path in paths)]
    found += [save for save in saves if os.path.dirname(save) in paths - {here}]
    return next(iter(found), None)
