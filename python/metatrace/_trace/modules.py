"""Follows the program into its modules, so that each node has a path and each weight a name."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.nn import Module

from . import patches, private
from .locations import frames_outside
from .proxy import Proxy
from .reach import Reach
from .session import Session
from .state import Snapshot
from .weights import Weights


class Modules:
    def __init__(self, session: Session, snapshot: Snapshot, reach: Reach) -> None:
        self.weights = Weights(session.inputs)
        # The outermost module that is known to hold each one.
        self.owners: dict[Module, Module] = {}
        self.after_model: Callable[[], None] = lambda: None
        self._session, self._snapshot, self._reach = session, snapshot, reach
        # Modules with neither a name nor weights, whose work counts as their caller's.
        self._helpers: set[Module] = set()
        # The modules and optimizers that the program has made, by id. Nothing of them is put back, or kept alive.
        self._made: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def add(self, module: Module, prefix: str | None) -> None:
        """One that has no name is known by its class."""
        if prefix is None:
            if not [*module.parameters(), *module.buffers(), *module.children()]:
                self._helpers.add(module)
            taken, stem = set(self.weights.paths.values()), type(module).__name__
            prefix = next(name for n in range(len(taken) + 1) if (name := f"{stem}_{n}" if n else stem) not in taken)
        self.weights.add_module(module, prefix)

    def add_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        self._remember(optimizer)
        self.weights.add_optimizer(optimizer)

    def is_made(self, item: Any) -> bool:
        return id(item) in self._made

    def made(self, kind: type) -> list[Any]:
        """The modules or the optimizers that the program has made, and still has."""
        return [made for made in self._made.values() if isinstance(made, kind)]

    def mark_weights(self, modules: Iterable[Module] | None = None) -> None:
        for weight, kind in self.made_weights(modules):
            self._session.recorder.mark(weight._value, kind)

    def made_weights(self, modules: Iterable[Module] | None = None) -> Iterator[tuple[Proxy, str]]:
        """By default those of the modules that the program has made, each with its kind."""
        for module in self.made(Module) if modules is None else modules:
            for kind, slots in private.weight_slots(module).items():
                pending = list(slots.values())
                for tensor in pending:
                    pending += private.inner_tensors(tensor).values()
                yield from ((tensor, kind) for tensor in pending if type(tensor) is Proxy)

    def _remember(self, item: Any) -> None:
        self._reach.add(found=[item] if self.is_made(item) else self._snapshot.add(item))

    def _meet(self, module: Module) -> None:
        with private.functions_off():
            for each in module.modules() if self.is_made(module) else [module]:
                self._remember(each)
            if self.is_made(module):  # It may be gone by the end.
                self.mark_weights(module.modules())
            self.add(self.owners.get(module, module), None if self.weights.paths else "")
            if module not in self.weights.paths:  # The program has taken it out of its owner.
                self.add(module, None)

    def _note_constructor(self, log: Callable[[str], None], event: str) -> None:
        if event in private.CONSTRUCTOR_EVENTS:
            made = next(frames_outside()).f_locals["self"]
            self._made[id(made)] = made
        log(event)

    def note_class(self, cls: type) -> None:
        self._reach.new_classes.add(cls)

    def _unpickle(self, set_state: Callable[..., None], made: Module, state: Any) -> None:
        self._made[id(made)] = made
        set_state(made, state)

    def _convert(self, convert: Callable[..., Any], module: Module, /, *args: Any, **kwargs: Any) -> Any:
        """`to` and the like replace a module's buffers."""
        if not self.is_made(module) and module not in self.weights.paths:
            self._meet(module)
        return convert(module, *args, **kwargs)

    def _call(self, call: Callable[..., Any], module: Module, /, *args: Any, **kwargs: Any) -> Any:
        if (path := self.weights.paths.get(module)) is None:
            self._meet(module)
            path = self.weights.paths[module]
        locations = self._session.locations
        outer = locations.module
        locations.module = outer if outer and module in self._helpers else path
        try:
            if self._session.questions.takes_stand_ins and next(module.parameters(), None) is not None:
                return self._call_model(call, module, *args, **kwargs)
            return call(module, *args, **kwargs)
        finally:
            locations.module = outer

    def _call_model(self, call: Callable[..., Any], module: Module, /, *args: Any, **kwargs: Any) -> Any:
        """In a script, an outermost module that has parameters."""
        self._session.locations.is_in_model = True
        try:
            result = call(module, *args, **kwargs)
        finally:
            self._session.locations.is_in_model = False
        self.after_model()
        return result


def _init_subclass(cls: Any, /, **options: Any) -> None:
    if mode := private.current_owner():
        mode.modules.note_class(cls)
    super(Module, cls).__init_subclass__(**options)


PATCHES = [
    patches.replacing(Module, "__init_subclass__", classmethod(_init_subclass)),
    patches.handled("modules", *private.MODULE_CALL, Modules._call),
    patches.handled("modules", *private.MODULE_CONVERSION, Modules._convert),
    patches.handled("modules", *private.USAGE_LOG, Modules._note_constructor),
    patches.handled("modules", Module, "__setstate__", Modules._unpickle),
]
