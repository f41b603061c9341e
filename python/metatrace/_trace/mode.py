"""The mode in which tensors have no data. `fake` opens it around a block, and `trace` around a call."""

from __future__ import annotations

import contextlib
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

from .._core import Author, Inference, InputError, Target, Unsupported
from . import cuda, fallback, files, functions, hook, leftovers, libraries, modules, numbers, patches, phases, private
from .autocast import Autocast
from .cuda import Gpu
from .data import Branches
from .functions import FunctionMode
from .generators import generators_restored
from .locations import author_of, source_line
from .modules import Modules
from .phases import Phases
from .session import Session
from .state import Snapshot, code_of, collector_paused, is_library_file, is_users_module, modes_restored
from .variables import Variables

# Some of what the mode replaces in PyTorch is global, so threads take turns.
_lock = threading.RLock()
_PATCHES = [
    *(patch for part in (files, numbers, modules, phases, functions, cuda, libraries, hook) for patch in part.PATCHES),
    patches.handled("load", *private.IMPORT, operator.call),
    patches.handled("import_by_name", *private.IMPORT_BY_NAME, operator.call),
]


class Mode:
    def __init__(self, target: Target, branches: Branches) -> None:
        self.snapshot = Snapshot()
        self.variables = Variables(self.snapshot)
        self.session = Session(target, branches, fallback.infer, self.snapshot)
        self.modules = Modules(self.session, self.snapshot, self.variables)
        self._applied = patches.Applied()
        self._imported: list[ModuleType] = []
        self._open_imports = 0
        self.gpu = Gpu(self.session, target, self._applied)
        self.autocast = Autocast()
        self.functions = FunctionMode(self.session)
        self.phases = Phases(self.session, self.functions, self.modules)

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        if private.current_owner():
            raise Unsupported(f"{source_line()}: a trace cannot start inside another")
        session = self.session
        with _lock, collector_paused(), private.owned_by(self):
            try:
                with (
                    self._applied.add(_PATCHES),
                    files.protected(session.recorder),
                    self.variables,
                    self.variables.types,
                    modes_restored(),
                    generators_restored(),
                    self.phases.watched(),
                    self.gpu.undo,
                    libraries.refusals_unwrapped(),
                    hook.active(session, self.autocast),
                    session,
                    self.functions,
                ):
                    yield
            finally:
                self._close()

    def _close(self) -> None:
        session = self.session
        session.recorder.close()
        session.arrays.restore()
        session.inputs.close()
        leftovers.empty_caches(session.recorder)
        leftovers.forget_modules(self._imported)

    def load(self, original: Callable[..., Any], spec: Any) -> Any:
        """A library that is first imported meanwhile is imported for real, since it stays, and is patched then."""
        if not is_library_file(spec.origin or ""):
            self._open_imports += 1
            try:
                module = original(spec)
            finally:
                self._open_imports -= 1
            if is_users_module(module) and spec.origin.endswith(".py") and author_of(spec.origin) is Author.PROGRAM:
                self._imported.append(module)
                self.variables.types.add([vars(module)])
            return module
        with private.suspended(), patches.Applied().add([cuda.REAL_GENERATOR]):
            module = original(spec)
        self._applied.add(_PATCHES)
        return module

    def import_by_name(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """During another import, modules are only half made, and the call is no part of the step."""
        if is_users_module(module := original(*args, **kwargs)) and not self._open_imports:
            for code in code_of([module]):
                self.variables.add(code)
        return module

    def finish(self, outputs: Sequence[Any]) -> Inference:
        with private.functions_off():
            self.phases.note_old_gradients()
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
