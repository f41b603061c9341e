"""Sets a trace up, runs the program in it, and takes it down again."""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .._core import Target, Unsupported
from .._graph import Graph
from . import devices, fallback, files, hook, libraries, private
from .functions import FunctionMode
from .locations import source_line
from .proxy import Proxy
from .session import Session
from .shapes import declare_arguments, name_arguments
from .state import (
    Snapshot,
    collector_paused,
    generators_restored,
    has_own_state,
    modes_restored,
    reached_by,
    variables_of,
)
from .variables import Variables
from .weights import Weights

# Some of what a trace replaces in PyTorch is global, so traces take turns.
_lock = threading.RLock()


def run(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic_shapes: Any,
    device: Any,
    target: Target,
) -> Graph:
    named = name_arguments(function, args, kwargs)
    with _lock, collector_paused(), contextlib.ExitStack() as stack:
        if hook.is_active():
            raise Unsupported(f"{source_line()}: a trace cannot start inside another")
        program = _Program(stack, target)
        values = program.declare(function, named, dynamic_shapes, device)
        with program.watched():
            result = function(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))
            with private.functions_off():
                return Graph(program.session.recorder.finish(list(_outputs(result, set()))))


def _outputs(result: Any, open_objects: set[int], is_attribute: bool = False) -> Iterator[Any]:
    """Tensors, numbers and None, in order. Of an object such as a cache, only the tensors count."""
    if isinstance(result, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool):
        yield result
    elif result is None or isinstance(result, int | float):
        yield from () if is_attribute else (result,)
    elif id(result) not in open_objects and not isinstance(result, torch.nn.Module):
        if isinstance(result, tuple | list | dict):
            items = result.values() if isinstance(result, dict) else result
        else:
            items, is_attribute = vars(result).values() if has_own_state(result) else (), True
        for item in items:
            yield from _outputs(item, open_objects | {id(result)}, is_attribute)


class _Program:
    def __init__(self, stack: contextlib.ExitStack, target: Target) -> None:
        self.session = Session(target, fallback.infer)
        self._mode = FunctionMode(self.session)
        # Modules with neither a name nor weights, whose work counts as their caller's.
        self._helpers: set[torch.nn.Module] = set()
        self._weights = Weights(self.session.inputs)
        self._snapshot = Snapshot()
        self._variables = Variables(self._snapshot)
        self._owners: dict[torch.nn.Module, torch.nn.Module] = {}
        self._compiling = contextlib.ExitStack()
        self._thread = threading.get_ident()
        # They nest: a step's closure runs a backward pass, and a hook in that pass may take a step.
        self._phases = ["forward"]
        stack.callback(self.session.inputs.close)
        stack.callback(self.session.recorder.close)
        stack.enter_context(files.protected(self.session.recorder))
        stack.callback(self._snapshot.restore)
        stack.callback(self._variables.restore)
        stack.enter_context(modes_restored())
        stack.enter_context(generators_restored())

    def declare(self, function: Any, named: dict[str, Any], dynamic_shapes: Any, device: Any) -> list[Any]:
        """Declares the inputs, and returns the arguments for the program."""
        # A function may collect what it likes in a plain container of its own.
        variables = {name: value for name, value in variables_of(function).items() if has_own_state(value)}
        found = [(name, item) for name, value in (variables | named).items() for item in self._snapshot.add(value)]
        # What it reaches less directly is put back too, but becomes an input only when it is used.
        reached = [item for value in reached_by(function) for item in self._snapshot.add(value)]
        for owner in function, *{type(item) for _, item in found}, *set(map(type, reached)):
            self._variables.add(owner)
        for item in reached:
            if isinstance(item, torch.nn.Module) and item not in self._owners:
                self._owners.update(dict.fromkeys(item.modules(), item))

        inputs = self.session.inputs
        inputs.device = None if device is None else inputs.resolve(devices.normalised(device))
        real = [item.device for _, item in found if isinstance(item, torch.Tensor) and not item.is_meta]
        others = [devices.normalised(place) for place in real if place.type != "cpu"]
        inputs.meta_device = inputs.device or (others[0] if others else inputs.meta_device)
        values = declare_arguments(self.session.recorder, inputs, named, dynamic_shapes)

        modules = [(name, item) for name, item in found if isinstance(item, torch.nn.Module)]
        inner = {child for _, module in modules for child in module.children()}
        roots = [(name, module) for name, module in modules if module not in inner]
        names = {module: name for name, module in roots if module is (variables | named)[name]}
        # A module may hold others where PyTorch does not count them as its children.
        rivals = names or [module for _, module in roots]
        for _, module in roots:
            is_main = module is variables.get("self") or (len(rivals) == 1 and module in rivals)
            self._add_module(module, "" if is_main else names.get(module))
        for _, item in found:
            if isinstance(item, torch.optim.Optimizer):
                self._weights.add_optimizer(item)
        return values

    def _add_module(self, module: torch.nn.Module, prefix: str | None) -> None:
        """One that has no name is known by its class."""
        if prefix is None:
            if not [*module.parameters(), *module.buffers(), *module.children()]:
                self._helpers.add(module)
            taken, stem = set(self._weights.paths.values()), type(module).__name__
            prefix = next(name for n in range(len(taken) + 1) if (name := f"{stem}_{n}" if n else stem) not in taken)
        self._weights.add_module(module, prefix)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        with (
            private.compiler_off(),
            private.around_modules(self._call_module),
            private.around_backward(self._run_backward),
            private.around_grouping(self._mode.group_tensors),
            private.around_custom_functions(self._mode.substitute),
            private.checkpoints_checked_plainly(),
            libraries.positions_understood(),
            libraries.refusals_unwrapped(),
            # It would ask cuDNN to move the weights' data.
            private.wrapped(torch.nn.RNNBase, "flatten_parameters", lambda *_: None),
            register_optimizer_step_pre_hook(self._before_step),
            register_optimizer_step_post_hook(self._after_step),
            self._compiling,
            hook.active(self.session),
            self.session,
            self._mode,
        ):
            self._compiling.enter_context(private.compiling())
            yield

    def _call_module(self, call: Callable[..., Any], module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if module not in self._weights.paths:
            with private.functions_off():
                for kind in set(map(type, self._snapshot.add(module))):
                    self._variables.add(kind)
                self._add_module(self._owners.get(module, module), None if self._weights.paths else "")
                if module not in self._weights.paths:  # The program has taken it out of its owner.
                    self._add_module(module, None)
        locations = self.session.locations
        outer = locations.module
        locations.module = outer if outer and module in self._helpers else self._weights.paths[module]
        try:
            return call(module, *args, **kwargs)
        finally:
            locations.module = outer

    def _run_backward(self, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Hooks and recomputations are the program's code, so the function mode that `backward` left comes back."""
        locations = self.session.locations
        outer, locations.is_in_backward = locations.is_in_backward, True
        try:
            # There are no numbers in which to look for a NaN.
            with (
                self._in_phase("backward"),
                self._mode,
                self.session.sizes_settled(True),
                torch.autograd.set_detect_anomaly(False),
            ):
                return run(*args, **kwargs)
        finally:
            locations.is_in_backward = outer
            self._mark_gradients()

    def _set_phases(self, phases: list[str]) -> None:
        self._phases = phases
        self.session.recorder.set_phase(phases[-1])

    @contextlib.contextmanager
    def _in_phase(self, phase: str) -> Iterator[None]:
        outer = self._phases
        self._set_phases([*outer, phase])
        try:
            yield
        finally:
            self._set_phases(outer)

    def _mark_gradients(self) -> None:
        with private.functions_off():
            for proxy in self.session.inputs.proxies.values():
                if proxy.is_leaf and type(gradient := proxy.grad) is Proxy:
                    self.session.recorder.mark_gradient(gradient._value)

    def _before_step(
        self, optimizer: torch.optim.Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """An optimizer that is told of compilation takes other steps than it does in eager."""
        if threading.get_ident() != self._thread:
            return None
        self._compiling.close()
        with private.functions_off():
            list(self._snapshot.add(optimizer))
            self._weights.add_optimizer(optimizer)
        self._set_phases([*self._phases, "optimizer"])

        def in_forward(arg: Any) -> Any:
            """A step that is given a closure runs the model too."""
            return self._in_phase("forward")(arg) if inspect.isroutine(arg) or isinstance(arg, partial) else arg

        return (args[0], *map(in_forward, args[1:])), {name: in_forward(arg) for name, arg in kwargs.items()}

    def _after_step(self, *_: Any) -> None:
        if threading.get_ident() == self._thread:
            self._set_phases(self._phases[:-1])
            self._compiling.enter_context(private.compiling())
