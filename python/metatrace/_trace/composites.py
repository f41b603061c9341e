"""Operators that PyTorch writes in terms of others. Its versions pick their steps by the example's sizes and strides,
so left alone they would tie the graph to those."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from .._core import ShapeError, Unsupported, Value
from .._literals import literal
from . import private, twins
from .proxy import Proxy, is_on_cuda, tensors_in, wrap
from .session import Session
from .signature import signature_of
from .steps import attention_settings, replay

aten = torch.ops.aten


@dataclass(slots=True)
class Call:
    session: Session
    op: private.Operator
    keys: private.KeySet
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def resume(self) -> Any:
        return private.resume(self.op, self.keys, self.args, self.kwargs)

    def tensors(self) -> list[torch.Tensor]:
        return tensors_in(self.args, self.kwargs)

    def needs_grad(self) -> bool:
        return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in self.tensors())

    def preview(self) -> list[Any]:
        return self.session.preview(signature_of(self.op).name, self.args, self.kwargs)

    def record(self) -> Any:
        """As one node that autograd does not see."""
        result = self.session.record(self.op, self.args, self.kwargs)
        if type(result) is Proxy and self.args and type(self.args[0]) is Proxy:
            # Such as `dropout` outside training.
            return self.args[0] if result._value.is_same_tensor(self.args[0]._value) else result
        return result


Handler = Callable[[Call], Any]


def whole(call: Call, steps: Handler = Call.resume, is_rule_exact: bool = True) -> Any:
    """One node, unless autograd or autocast has to see its steps."""
    if call.session.recorder.is_decomposing:
        return steps(call)
    is_cast = private.is_casting()
    try:
        if is_rule_exact and not is_cast and not call.needs_grad():
            return call.record()
        previewed = call.preview()
    except Unsupported:
        return steps(call)
    except ShapeError:
        # Autocast may yet make the dtypes agree.
        if not is_cast:
            raise
        return steps(call)
    return decompose(call, steps, previewed)


def decompose(call: Call, steps: Handler, previewed: list[Any]) -> Any:
    """The rule has recorded what the operator needs of its sizes. Any other branch in its steps leads to the same
    results, and is only a layout choice."""
    recorder = call.session.recorder
    recorder.is_decomposing = True
    try:
        result = steps(call)
    except RuntimeError as error:
        if not private.needs_plain_sizes(error):
            raise
        return opaque(call)
    finally:
        recorder.is_decomposing = False
    for found, expected in zip(private.pytree.tree_leaves(result), previewed, strict=False):
        if type(found) is Proxy and type(expected) is Value and not found._value.require_sizes_of(expected):
            raise Unsupported(f"PyTorch's steps for {call.op} give {found}, and its rule gives {expected.tensor}")
    return result


class _Opaque(torch.autograd.Function):
    """The backward pass is one node, whose gradients are taken on trust and whose workspace is not known."""

    @staticmethod
    def forward(context: Any, call: Call, *tensors: torch.Tensor) -> Any:
        context.session, context.name = call.session, f"{signature_of(call.op).name.rpartition('.')[0]}.backward"
        context.save_for_backward(*tensors)
        with torch.enable_grad():
            return call.session.record(call.op, call.args, call.kwargs)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> Any:
        session, needed = context.session, context.needs_input_grad[1:]
        with private.functions_off():
            tensors = context.saved_tensors
            sizes = [tensor for tensor, is_needed in zip(tensors, needed, strict=True) if is_needed]
            expected = [session.preview("aten.empty_like.default", (tensor,), {})[0] for tensor in sizes]
            results = iter(session.recorder.call_uninferred(context.name, (gradients, tensors), {}, expected))
            return None, *(wrap(next(results)) if is_needed else None for is_needed in needed)


def opaque(call: Call) -> Any:
    """One node, with one more for its backward pass."""
    return _Opaque.apply(call, *call.tensors()) if call.needs_grad() else call.record()


def _reshape(call: Call) -> Any:
    """One node, which gives a view at the sizes where there is one."""
    tensor, sizes = call.session.inputs.proxy(call.args[0]), call.args[1]
    (value,) = call.session.call("aten.reshape.default", (tensor, sizes), {})
    if call.session.recorder.are_sizes_settled and call.session.locations.is_in_backward and not call.needs_grad():
        # Autograd has nothing to learn from a view of a gradient.
        return wrap(value)
    carrier = aten.view.default if value.shares_storage(tensor._value) else aten._unsafe_view.default
    return call.session.carry(value, carrier, tensor, sizes)


def contiguous(session: Session, tensor: Proxy, memory_format: Any = torch.contiguous_format) -> Proxy:
    """One node, which gives a copy at the sizes where one is needed."""
    if tensor._value.is_surely_contiguous(literal(memory_format)):
        return tensor
    (value,) = session.call("aten.contiguous.default", (tensor,), {"memory_format": memory_format})
    is_shared = value.shares_storage(tensor._value)
    result = session.carry(value, aten.alias.default if is_shared else aten.clone.default, tensor)
    twins.link(tensor, result, lambda: is_shared)
    return result


def _broadcast_tensors(call: Call) -> Any:
    """One that has the sizes already is returned as it is."""
    results = whole(call)
    for tensor, result in zip(map(call.session.inputs.proxy, call.args[0]), results, strict=True):
        if tensor.dim() == result.dim():
            twins.link(tensor, result, partial(operator.eq, tensor.shape, result.shape))
    return results


def _detach(call: Call) -> Any:
    call.session.expects_detach = True
    return call.resume()


def _own_steps(call: Call) -> Any:
    """Those of the operator's definition. PyTorch's would freeze sizes, or be the CPU's on every device."""
    return replay(call.session, call.op, call.args, call.kwargs)


_whole_or_own_steps = partial(whole, steps=_own_steps)


def _attention(call: Call) -> Any:
    def steps(call: Call) -> Any:
        call.session.recorder.note_picked_for(gpu=is_on_cuda(call.args[0]), attention=True)
        return _own_steps(call)

    # A node follows the graph's target, in which every kernel is enabled.
    return whole(call, steps, is_rule_exact=attention_settings().are_default)


HANDLERS: dict[private.Operator, Handler] = {
    aten.reshape.default: _reshape,
    aten.contiguous.default: lambda call: contiguous(call.session, *call.args, **call.kwargs),
    aten.broadcast_tensors.default: _broadcast_tensors,
    aten.detach.default: _detach,
    aten.dropout.default: _whole_or_own_steps,
    aten.scaled_dot_product_attention.default: _attention,
    aten.unsafe_chunk.default: _whole_or_own_steps,
    # Its steps read the batch sizes.
    aten._pad_packed_sequence.default: opaque,
    # Their steps are a loop over the sequence.
    **{op: opaque for cell in (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu) for op in (cell.input, cell.data)},
    **{
        op: _whole_or_own_steps
        for op in private.operators_with_kernel("CompositeImplicitAutograd")
        if "upsample" in op.name() and op.name().endswith(".vec")
    },
}
