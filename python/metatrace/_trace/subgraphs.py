"""`cond`, the loops and `flex_attention`.

Where data picks the branch or the number of steps, or that number is a formula, the operator is one node with
subgraphs. Autograd cannot see into those, so with gradients the functions run as they do in eager.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from .._core import Arg, Value
from . import private
from .proxy import Proxy, wrap
from .session import Session

Function = Callable[..., Any]


def _needs_grad(tensors: Sequence[torch.Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


class _Bodies:
    """The functions of one call. Each runs once without recording, which shows the outer tensors that it uses."""

    def __init__(self, session: Session, functions: Sequence[Function], operands: Sequence[Any]) -> None:
        self._session, self._functions, self._operands = session, functions, operands
        placeholders = self._placeholders()
        with session.capturing() as captured:
            self.results = [function(*map(wrap, placeholders)) for function in functions]
            # A function may return an outer tensor as it is.
            for result in private.pytree.tree_leaves(self.results):
                if type(result) is Proxy and result._value.id >= 0:
                    captured[id(result)] = result
        self.captured = list(captured.values())
        self.needs_grad = _needs_grad([*operands, *self.captured])

    def _placeholders(self) -> list[Value]:
        """Nothing is known of their elements, which differ from one step to the next."""
        with private.functions_off():
            return [self._session.preview("aten.empty_like.default", (x,), {})[0] for x in self._operands]

    def graphs(self) -> list[Arg]:
        operands = self._placeholders()
        return [self._graph(function, operands) for function in self._functions]

    def _graph(self, function: Function, operands: list[Value]) -> Arg:
        outer = [(proxy._value, proxy._has_grad) for proxy in self.captured]

        def body(values: list[Value]) -> list[Value]:
            for proxy, value in zip(self.captured, values[len(operands) :], strict=True):
                proxy._value = value
            results = private.pytree.tree_leaves(function(*map(wrap, values[: len(operands)])))
            if not all(isinstance(result, torch.Tensor) for result in results):
                self._session.remarks.refuse("a trace follows only tensors out of a branch or a loop")
            return [self._session.inputs.proxy(result)._value for result in results]

        try:
            return self._session.recorder.subgraph(body, [*operands, *(value for value, _ in outer)])
        finally:
            for proxy, (value, has_grad) in zip(self.captured, outer, strict=True):
                proxy._value, proxy._has_grad = value, has_grad


def _node(session: Session, name: str, *args: Any) -> list[Proxy]:
    with private.functions_off():
        return [wrap(value) for value in session.call(f"higher_order.{name}", args, {})]


def _shaped_as(example: Any, results: list[Proxy]) -> Any:
    return private.pytree.tree_unflatten(results, private.pytree.tree_structure(example))


def _note_gradients(session: Session, name: str) -> None:
    session.remarks.inexact(f"the gradient of {name}", "eager runs its functions again for that")


def _first_items(session: Session, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    with session.previewing():
        return [tensor[0] for tensor in tensors]


def _cond(session: Session, predicate: Any, when_true: Function, when_false: Function, operands: Sequence[Any]) -> Any:
    bound = [partial(branch, *operands) for branch in (when_true, when_false)]
    bodies = _Bodies(session, bound, ())
    if not bodies.needs_grad:
        return _shaped_as(bodies.results[0], _node(session, "cond", predicate, *bodies.graphs(), bodies.captured))
    _note_gradients(session, "cond")
    if not isinstance(predicate, torch.Tensor) or session.questions.has_example(predicate):
        return bound[not predicate]()
    session.remarks.overcount("both branches of cond are counted")

    def merged(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        if a.shape != b.shape:
            session.remarks.refuse("with gradients, the branches of a cond on floats must give the same sizes")
        return torch.where(predicate.reshape(()).bool(), a, b)

    return private.pytree.tree_map(merged, *(branch() for branch in bound))


def _while_loop(session: Session, test: Function, step: Function, carried: Any, extra: Any, **_: Any) -> Any:
    functions = [lambda *values, function=function: function(*values, *extra) for function in (test, step)]
    if all(isinstance(value, torch.Tensor) for value in carried):
        bodies = _Bodies(session, functions, carried)
        if bodies.needs_grad:
            _note_gradients(session, "while_loop")
        elif isinstance(bodies.results[0], torch.Tensor):
            results = _node(session, "while_loop", *bodies.graphs(), carried, bodies.captured)
            return _shaped_as(bodies.results[1], results)
    while functions[0](*carried):
        carried = functions[1](*private.pytree.tree_leaves(carried))
    return carried


def _scan(session: Session, combine: Function, init: Any, xs: Any, extra: Any, **_: Any) -> Any:
    bodies = _Bodies(session, [lambda *values: combine(*values, *extra)], [*init, *_first_items(session, xs)])
    if bodies.needs_grad or _needs_grad(xs):
        _note_gradients(session, "scan")
        carried, outputs = list(init), []
        for items in zip(*(x.unbind() for x in xs), strict=True):
            results = private.pytree.tree_leaves(combine(*carried, *items, *extra))
            carried = results[: len(init)]
            outputs.append(results[len(init) :])
        return *carried, *map(torch.stack, zip(*outputs, strict=True))
    return _shaped_as(bodies.results[0], _node(session, "scan", *bodies.graphs(), init, xs, bodies.captured))


def _map(session: Session, function: Function, xs: Any, extra: Any, **_: Any) -> Any:
    bodies = _Bodies(session, [lambda *values: function(*values, *extra)], _first_items(session, xs))
    if bodies.needs_grad or _needs_grad(xs):
        _note_gradients(session, "map")
        return private.eager_kernel("map_impl")(function, xs, extra)
    return _shaped_as(bodies.results[0], _node(session, "map_impl", *bodies.graphs(), xs, bodies.captured))


def _associative_scan(session: Session, combine: Function, xs: Any, additional_inputs: Any) -> Any:
    items = _first_items(session, xs)
    bodies = _Bodies(session, [lambda *values: combine(*values, *additional_inputs)], [*items, *items])
    if bodies.needs_grad or _needs_grad(xs):
        _note_gradients(session, "associative_scan")
        rows = zip(*(x.unbind() for x in xs), strict=True)
        totals = itertools.accumulate(rows, lambda total, row: combine(*total, *row, *additional_inputs))
        return [*map(torch.stack, zip(*totals, strict=True))]
    return _node(session, "associative_scan", *bodies.graphs(), xs, bodies.captured)


def _flex_attention(session: Session, *args: Any, **kwargs: Any) -> Any:
    tensors, kind = args[:3], args[0].device.type
    if torch.is_autocast_enabled(kind):
        tensors = tuple(x if x.dtype is torch.float64 else x.to(torch.get_autocast_dtype(kind)) for x in tensors)
    with torch.autocast(kind, enabled=False):
        results = private.eager_kernel("flex_attention")(*tensors, *args[3:], **kwargs)
    if results[0].requires_grad:
        _note_gradients(session, "flex_attention")
    return results


HANDLERS: dict[str, Function] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": _map,
    "associative_scan": _associative_scan,
    "flex_attention": _flex_attention,
}
