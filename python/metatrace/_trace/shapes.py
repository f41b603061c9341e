"""Reads `dynamic_shapes`, and turns the arguments into inputs with symbolic sizes."""

from __future__ import annotations

import inspect
import re
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from .._core import InputError, Recorder
from . import private
from .inputs import Inputs
from .state import has_own_state

# For a trace at other sizes than the arguments have: the example of each formula.
Resize = Callable[[str], int]
Visitor = Callable[[str, Any, Any], Any]


class _Size(NamedTuple):
    formula: str
    example: int
    min: int
    max: int | None
    subject: str


def _read_size(spec: Any, example: int, subject: str, fresh_name: str) -> _Size | None:
    """None for a fixed size."""
    hint = getattr(getattr(spec, "type", None), "name", None)
    if spec is None or hint == "STATIC":
        return None
    if isinstance(spec, int):
        if spec != example:
            raise InputError(f"{subject} is {example}, but dynamic_shapes says {spec}")
        return None
    if not (isinstance(spec, str | torch.export.Dim) or hint):
        raise InputError(f"dynamic_shapes gives {spec!r} for {subject}, which takes a name, a Dim, an int or None")
    low, high = getattr(spec, "min", None) or 0, getattr(spec, "max", None)
    # As in PyTorch, a lower bound of 2 does not rule out 1.
    low = int(low) if low > 2 else min(example, 1)
    high = int(high) if high is not None and high < sys.maxsize - 1 else None
    return _Size(spec if isinstance(spec, str) else fresh_name if hint else spec.__name__, example, low, high, subject)


def _is_by_dimension(spec: Any) -> bool:
    return isinstance(spec, Mapping) and all(isinstance(key, int) for key in spec)


def _read_sizes(name: str, value: torch.Tensor | int, spec: Any) -> dict[int, _Size]:
    """The sizes that are not fixed, by dimension."""
    if not isinstance(value, torch.Tensor):
        size = _read_size(spec, value, name, name)
        return {0: size} if size else {}
    rank = value.dim()
    if isinstance(spec, tuple | list) and len(spec) == rank:
        spec = dict(enumerate(spec))
    if spec is not None and not (_is_by_dimension(spec) and all(-rank <= dim < rank for dim in spec)):
        raise InputError(f"dynamic_shapes gives {spec!r} for {name}, which is a tensor of {rank} dimensions")
    sizes = {
        dim % rank: _read_size(one, value.size(dim), f"dimension {dim % rank} of {name}", f"{name}_size{dim % rank}")
        for dim, one in (spec or {}).items()
    }
    return {dim: size for dim, size in sorted(sizes.items()) if size}


def _match(name: str, keys: list[Any], spec: Any) -> list[Any]:
    """The part of `spec` for each key."""
    if spec is None:
        return [None] * len(keys)
    if isinstance(spec, Mapping):
        if unknown := [key for key in spec if key not in keys]:
            raise InputError(f"dynamic_shapes names {unknown[0]!r}, which is not among {name}: {keys}")
        return [spec.get(key) for key in keys]
    if not isinstance(spec, tuple | list) or len(spec) != len(keys):
        raise InputError(f"dynamic_shapes gives {spec!r} for {name}, which needs one entry for each of {keys}")
    return list(spec)


class _Walk:
    """Visits the tensors and the integers in an argument, each with its name and its part of `dynamic_shapes`, and puts
    what the visitor returns in its place. Plain containers are copied, and other objects are changed."""

    def __init__(self, visitor: Visitor, by_id: Mapping[int, Any] | None) -> None:
        self._visitor = visitor
        self._by_id = by_id
        self._open: set[int] = set()

    def __call__(self, name: str, value: Any, spec: Any, is_shared: bool = False) -> Any:
        """A shared `spec` was given for a whole container, and applies to the tensors that have its dimensions."""
        if isinstance(value, torch.Tensor):
            if is_shared and not all(-value.dim() <= dim < value.dim() for dim in spec):
                spec = None
            return self._visitor(name, value, spec if self._by_id is None else self._by_id.get(id(value)))
        if type(value) is int and not is_shared:
            return self._visitor(name, value, spec)
        is_container = isinstance(value, tuple | list | dict) or has_own_state(value)
        if not is_container or isinstance(value, torch.nn.Module | torch.optim.Optimizer) or id(value) in self._open:
            if spec is not None and not is_shared:
                raise InputError(f"dynamic_shapes gives {spec!r} for {name}, which is a {type(value).__name__}")
            return value
        self._open.add(id(value))
        result = self._container(name, value, spec)
        self._open.remove(id(value))
        return result

    def _items(self, name: str, items: dict[Any, Any], spec: Any) -> dict[Any, Any]:
        is_shared = bool(spec) and _is_by_dimension(spec)
        specs = [spec] * len(items) if is_shared else _match(f"the items of {name}", list(items), spec)
        return {
            key: self(re.sub(r"\W", "_", f"{name}_{key}", flags=re.ASCII), item, part, is_shared)
            for (key, item), part in zip(items.items(), specs, strict=True)
        }

    def _container(self, name: str, value: Any, spec: Any) -> Any:
        if isinstance(value, tuple | list):
            items = list(self._items(name, dict(enumerate(value)), spec).values())
            if all(new is old for new, old in zip(items, value, strict=True)):
                return value
            return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
        if isinstance(value, dict):
            # The copy of a subclass may not be a working one.
            result = dict(value) if type(value) is dict else value
            changed = {key: item for key, item in self._items(name, value, spec).items() if item is not value[key]}
            for key, item in changed.items():
                result[key] = item
            return result if changed else value
        if isinstance(spec, tuple | list) and not private.pytree.tree_is_leaf(value):
            children, structure = private.pytree.tree_flatten(value, is_leaf=lambda item: item is not value)
            return structure.unflatten(self._container(name, children, spec))
        vars(value).update(self._items(name, vars(value), spec))
        return value


# By the function behind a method. A signature is slow to read.
_parameters: weakref.WeakKeyDictionary[Any, list[inspect.Parameter]] = weakref.WeakKeyDictionary()


def _parameters_of(function: Any) -> list[inspect.Parameter]:
    key = function.__func__ if inspect.ismethod(function) and inspect.isfunction(function.__func__) else None
    if key and key in _parameters:
        return _parameters[key]
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # A built-in function has no signature.
        parameters = []
    return _parameters.setdefault(key, parameters) if key else parameters


def _positional_names(function: Callable[..., Any], count: int) -> list[str]:
    parameters = _parameters_of(getattr(function, "forward", function))
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    return names[:count] + [f"{rest}_{index}" for index in range(count - len(names))]


def name_arguments(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    named = dict(zip(_positional_names(function, len(args)), args, strict=True))
    if twice := named.keys() & kwargs.keys():
        raise TypeError(f"the argument {twice.pop()} is given both by position and by name")
    return named | kwargs


def declare_arguments(
    recorder: Recorder, inputs: Inputs, named: dict[str, Any], dynamic_shapes: Any, resize: Resize | None
) -> list[Any]:
    """The arguments that the program gets, in the same order."""
    by_id = private.collected_shapes(dynamic_shapes)
    specs = _match("the arguments", list(named), dynamic_shapes if by_id is None else None)

    def walk(visitor: Visitor) -> list[Any]:
        return [_Walk(visitor, by_id)(*item, spec) for item, spec in zip(named.items(), specs, strict=True)]

    def collect(name: str, value: Any, spec: Any) -> Any:
        wanted.extend(_read_sizes(name, value, spec).values())
        return value

    def declare(name: str, value: Any, spec: Any) -> Any:
        sizes = _read_sizes(name, value, spec)
        if not isinstance(value, torch.Tensor):
            if sizes:
                recorder.add_integer_input(name, formulas[sizes[0]])
            return (int(formulas[sizes[0]]) if recorder.are_sizes_fixed else formulas[sizes[0]]) if sizes else value
        # A tensor that is passed twice is one input, unless it is given other sizes the second time.
        key = id(value), *((dim, size.formula) for dim, size in sizes.items())
        if key not in declared:
            shape = [formulas[sizes[dim]] if dim in sizes else size for dim, size in enumerate(value.shape)]
            declared[key] = inputs.add(value, "user", name, shape if sizes else None)
        return declared[key]

    wanted: list[_Size] = []
    walk(collect)
    # Plain names come first, so that `past + seq` may stand before either.
    formulas = {
        size: recorder.declare_size(
            size.formula, resize(size.formula) if resize else size.example, size.min, size.max, size.subject
        )
        for size in sorted(wanted, key=lambda size: not size.formula.isidentifier())
    }
    for formula in formulas.values() if recorder.are_sizes_fixed else ():
        int(formula)
    declared: dict[tuple[Any, ...], Any] = {}
    return walk(declare)
