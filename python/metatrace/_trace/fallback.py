"""Operators that no rule infers. What PyTorch says of their results is kept in the graph, marked as recorded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .._core import Unsupported, Value
from . import private
from .inputs import check_strided
from .locations import source_line
from .proxy import Proxy, tensors_in
from .session import Keywords, Session
from .signature import signature_of


class _FakeContext:
    """What a fake kernel gets from `torch.library.get_ctx()`."""

    def __init__(self, session: Session, op: private.Operator) -> None:
        self._recorder, self._op = session.recorder, op

    def new_dynamic_size(self, *, min: int = 0, max: int | None = None) -> Any:
        return self._recorder.new_data_size(min, max, f"a size of the result of {self._op}")

    create_unbacked_symint = new_dynamic_size


def infer(session: Session, op: private.Operator, args: Sequence[Any], kwargs: Keywords, reason: Unsupported) -> Any:
    if op.namespace == "profiler":
        return op(*args, **kwargs)
    for arg in (*args, *kwargs.values()):
        check_strided(arg)
    if "nested" in op.name():
        raise Unsupported(f"{source_line()}: the program makes a nested tensor, whose sizes are data")
    if "depends on data" in str(reason) and _settle_sizes(args, kwargs):
        return session.record(op, args, kwargs)
    if private.is_composite(op):
        with session:
            return private.run_composite(op, *args, **kwargs)
    if kernel := private.python_kernel(op):
        return session.run_python(kernel, *args, **kwargs)

    if signature_of(op).asks_data:
        raise Unsupported(f"{source_line()}: the program asks {op} about tensor data, which a trace does not have")
    signature = signature_of(op)
    if signature.returns_view or signature.may_resize:
        raise Unsupported(f"{source_line()}: {reason}, and only a rule can say what it aliases")
    written = [signature.argument(position, args, kwargs) for position in signature.written if position is not None]
    try:
        result = _symbolic_result(session, op, args, kwargs)
    except NotImplementedError as error:
        raise Unsupported(f"{source_line()}: {reason}, and PyTorch cannot infer it either: {error}") from error
    if session.is_previewing:
        return result
    fresh = [item for item in private.pytree.tree_leaves(result) if item is not None and not _is_among(item, written)]
    operands = [session.inputs.proxy(tensor)._value for tensor in tensors_in(args, kwargs)]
    values = [item._value if type(item) is Proxy else item for item in fresh]
    if any(type(value) is Value and any(map(value.shares_storage, operands)) for value in values):
        raise Unsupported(f"{source_line()}: {reason}, and its result aliases an operand, which only a rule can record")
    session.place()
    recorded = iter(session.recorder.call_uninferred(signature.name, tuple(args), kwargs, values))

    def replace(item: Any) -> Any:
        if type(item) is Proxy and not _is_among(item, written):
            item._value = next(recorded)
        elif item is not None and not _is_among(item, written):
            return next(recorded)
        return item

    return private.pytree.tree_map(replace, result)


def _settle_sizes(args: Sequence[Any], kwargs: Keywords) -> bool:
    """The number of an operator's results may hang on a size that depends on data. False if there is none."""
    leaves = private.pytree.tree_leaves((args, kwargs))
    sizes = [size for leaf in leaves for size in (leaf.shape if isinstance(leaf, torch.Tensor) else (leaf,))]
    return bool([int(size) for size in sizes if isinstance(size, torch.SymInt) and not size.node.has_hint()])


def _is_among(item: Any, tensors: list[Any]) -> bool:
    return any(item is tensor for tensor in tensors)


def _symbolic_result(session: Session, op: private.Operator, args: Sequence[Any], kwargs: Keywords) -> Any:
    tensors = tensors_in(args, kwargs)
    device = kwargs.get("device") or max((t.device for t in tensors), key=lambda d: d.index or 0, default="cpu")
    inputs, meta_device = session.inputs, session.inputs.meta_device
    inputs.meta_device = inputs.resolve(torch.device(device))
    try:
        with session.previewing(), torch.no_grad(), private.fake_context(_FakeContext(session, op)), session:
            if kernel := private.symbolic_kernel(op):
                try:
                    return kernel(*args, **kwargs)
                except RuntimeError as error:
                    if private.lacks_fake_kernel(error):
                        raise NotImplementedError("it has no fake kernel") from error
                    if not private.needs_plain_sizes(error):
                        raise
            return _frozen_result(op, args, kwargs, device)
    finally:
        inputs.meta_device = meta_device


def _frozen_result(op: private.Operator, args: Sequence[Any], kwargs: Keywords, device: Any) -> Any:
    """From the meta kernel, which takes plain sizes only."""
    sources: dict[int, torch.Tensor] = {}

    def to_meta(arg: Any) -> Any:
        if isinstance(arg, torch.SymInt | torch.SymFloat):
            return int(arg) if isinstance(arg, torch.SymInt) else float(arg)
        if not isinstance(arg, torch.Tensor):
            return "meta" if isinstance(arg, torch.device) else arg
        sizes, strides = [int(size) for size in arg.shape], [int(stride) for stride in arg.stride()]
        with private.dispatch_off():
            twin = torch.empty_strided(sizes, strides, dtype=arg.dtype, device="meta")
        sources[id(twin)] = arg
        return twin

    def from_meta(result: torch.Tensor) -> torch.Tensor:
        check_strided(result.layout)
        check_strided(result.dtype)
        if id(result) in sources:
            return sources[id(result)]
        return torch.empty_strided(result.shape, result.stride(), dtype=result.dtype, device=device)

    meta_args, meta_kwargs = private.pytree.tree_map(to_meta, (args, kwargs))
    with private.dispatch_off():
        results = op(*meta_args, **meta_kwargs)
    return private.pytree.tree_map_only(torch.Tensor, from_meta, results)
