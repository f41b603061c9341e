"""The fake mode around a whole script, with CUDA's allocator following it."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import traceback
from collections.abc import Mapping, Sequence
from types import CodeType, ModuleType
from typing import Any

import torch

from .._core import Author, InputError, Target, Unsupported, printable
from .._graph import Graph
from .._trace.data import stand_ins
from .._trace.libraries import refusal_for
from .._trace.locations import author_of, line_in
from .._trace.mode import Mode
from . import children, environment, hub, loads
from .missed_saves import missed_save
from .outcome import Outcome
from .saves import Skipped
from .steps import StepsDone, stopping_after

_INTERRUPTED, _UNKNOWN = 130, 3


def _compiled(path: str) -> CodeType:
    try:
        with open(path, "rb") as file:
            return compile(file.read(), path, "exec", dont_inherit=True)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _print_error(error: BaseException) -> None:
    """As Python would, without the tracer's frames."""
    shown = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = shown
    while part:
        part.stack[:] = [frame for frame in part.stack if author_of(frame.filename) is not Author.OURS]
        part = part.__cause__ or part.__context__
    sys.stdout.flush()
    print("".join(shown.format()), end="", file=sys.stderr)


def _for_skipped_save(error: Exception, skipped: Skipped) -> Unsupported | None:
    if isinstance(error, Unsupported) or not (name := missed_save(error, skipped.names)):
        return None
    return Unsupported(f"{line_in(error)}: the program needs {name}, whose save was skipped: the tensors have no data")


def _execute(code: CodeType, main: ModuleType, mode: Mode, outcome: Outcome, skipped: Skipped) -> bool:
    """Returns whether the graph says something of the script."""
    remarks, why_unfinished = mode.session.remarks, ""
    try:
        exec(code, vars(main))
    except StepsDone as done:
        outcome.is_cut = True
        outcome.notes.append(str(done))
        remarks.assume("the rest of the script, which was not run, needs no more memory", code.co_filename)
    except SystemExit as leaving:
        if not isinstance(leaving.code, int | None):
            print(leaving.code, file=sys.stderr)
        outcome.status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
    except torch.OutOfMemoryError as error:
        _print_error(error)
        outcome.status, why_unfinished = 1, "it ran out of memory"
    except KeyboardInterrupt as error:
        _print_error(error)
        outcome.status, why_unfinished = _INTERRUPTED, "it was interrupted"
    except Exception as error:
        _print_error(error)
        if (refusal := mode.session.recorder.last_error) and refusal not in str(error):
            print(f"metatrace: the script had caught this error before: {printable(refusal)}", file=sys.stderr)
        if behind := refusal_for(error) or _for_skipped_save(error, skipped):
            print(f"metatrace: error: {printable(str(behind))}", file=sys.stderr)
        outcome.status = _UNKNOWN if refusal or behind or isinstance(error, Unsupported) else 1
    if (failures := mode.gpu.allocator.failures) and not why_unfinished:
        if outcome.status == 0:
            outcome.caught_failures = failures
            mode.gpu.allocator.tell("synchronize")  # A graph that ends with a failure has not recovered from it.
        elif outcome.status != _UNKNOWN:
            why_unfinished = "it gave up after it ran out of memory"
    outcome.uses_gpu, outcome.is_exact = mode.gpu.allocator.has_started, not mode.gpu.allocator.why_unknown()
    if why_unfinished:
        remarks.inexact("the rest of the script", why_unfinished, code.co_filename)
    return outcome.status == 0 or bool(why_unfinished)


def _note_cycles(mode: Mode, notes: list[str]) -> None:
    """The collector is paused, since it would run at other times than in a real run."""

    def allocated() -> int:
        return mode.session.recorder.statistics(0)["allocated_bytes.all.current"]

    before = allocated()
    gc.collect()
    if freed := before - allocated():
        notes.append(f"{freed} bytes in reference cycles are counted to the end, and Python may free them sooner.")
        mode.session.remarks.overcount(notes[-1])


def run_script(
    path: str,
    arguments: Sequence[str],
    target: Target,
    steps: int | None,
    branches: Mapping[str, Any],
    allocator: str | None,
    folder: str,
) -> Outcome:
    """Without `allocator`, its settings are those of the environment, which the script may change.

    `folder` is the supervisor's.
    """
    main = sys.modules["__main__"] = ModuleType("__main__")
    main.__file__ = os.path.abspath(path)
    sys.argv = [path, *arguments]
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    try:
        code = _compiled(main.__file__)
    except SyntaxError as error:
        _print_error(error)
        return Outcome(status=1)

    children.protect(folder)
    mode = Mode(target, branches, allocator, is_script=True)
    mode.session.has_gpu = True
    mode.session.inputs.meta_device = torch.device("meta")
    mode.variables.types.add([vars(main)])
    mode.gpu.allocator.follow()
    environment.follow_settings(mode, allocator)
    environment.refuse_other_threads(mode)
    hub.install(folder)
    skipped, outcome = Skipped(folder), Outcome()
    loads.install(skipped)
    with (
        mode.opened([*skipped.install(), *environment.PATCHES]),
        stopping_after(steps, mode.modules) if steps else contextlib.nullcontext(),
    ):
        if _execute(code, main, mode, outcome, skipped):
            if outcome.status == 0:
                _note_cycles(mode, outcome.notes)
            outcome.graph = Graph(mode.finish([]))
            outcome.notes += skipped.notes()
    if outcome.graph and any(stand_ins.ASSUMPTION in text for text in outcome.graph.assumptions):
        outcome.notes.append(
            "What it has printed or logged of the tensors' data are stand-ins, not results."
            " Where it branches on them, a real run may differ."
        )
    return outcome
