"""The mode in which tensors have no data. `fake` opens it around a block, and `trace` around a call."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from .._core import Inference, InputError, Target, Unsupported
from . import fallback, files, hook, leftovers, libraries, numbers, private
from .cuda import Gpu
from .data import Branches
from .functions import FunctionMode
from .locations import source_line
from .modules import Modules
from .phases import Phases
from .session import Session
from .state import Modes, Snapshot, collector_paused, default_device_restored, generators_restored
from .variables import Variables

# Some of what the mode replaces in PyTorch is global, so threads take turns.
_lock = threading.RLock()


class Mode:
    def __init__(self, target: Target, branches: Branches) -> None:
        self.snapshot = Snapshot()
        self.variables = Variables(self.snapshot)
        self.session = Session(target, branches, fallback.infer, self.snapshot.replace)
        self.modules = Modules(self.session, self.snapshot, self.variables)
        self.gpu = Gpu(self.session, target)
        self._functions = FunctionMode(self.session)
        self._phases = Phases(self.session, self._functions, self.modules)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        if private.current_owner():
            raise Unsupported(f"{source_line()}: a trace cannot start inside another")
        session, functions = self.session, self._functions
        with _lock, collector_paused(), private.owned_by(self), contextlib.ExitStack() as stack:
            stack.callback(leftovers.empty_caches, session.recorder)
            stack.callback(session.inputs.close)
            stack.callback(session.arrays.restore)
            stack.callback(session.recorder.close)
            stack.enter_context(files.protected(session.recorder))
            stack.callback(self.variables.restore)
            with (
                Modes.now().applied(),
                default_device_restored(),
                generators_restored(),
                numbers.kept_through_arithmetic(),
                self.modules.watched(),
                self._phases.watched(),
                private.around_grouping(functions.group_tensors),
                private.around_custom_functions(functions.substitute),
                private.checkpoints_checked_plainly(),
                self.gpu.described(),
                libraries.patched(session),
                libraries.refusals_unwrapped(),
                hook.active(session),
                session,
                functions,
            ):
                yield

    def finish(self, outputs: Sequence[Any]) -> Inference:
        with private.functions_off():
            self._phases.note_old_gradients()
            for weight, kind in self.modules.made_weights():
                self.session.recorder.mark(weight._value, kind)
            return self.session.recorder.finish(list(outputs))


def declare_size(name: str, example: int, low: int, high: int | None) -> Any:
    mode = private.current_owner()
    if mode is None:
        raise InputError("metatrace.size makes a symbol only inside `with metatrace.fake():`")
    recorder = mode.session.recorder
    is_new = name not in mode.session.questions.size_examples()
    size = recorder.declare_size(name, example, low, high, f"the size {name}")
    if is_new:
        recorder.add_integer_input(name, size)
    return size
