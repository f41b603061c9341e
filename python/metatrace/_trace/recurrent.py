"""Recurrent layers under autograd. PyTorch's steps are a loop over the sequence, which would fix its length."""

from __future__ import annotations

from typing import Any

import torch

from . import private
from .proxy import Proxy, wrap
from .session import Session

aten = torch.ops.aten
OPERATORS = [op for cell in (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu) for op in (cell.input, cell.data)]


class _Layer(torch.autograd.Function):
    """One layer, in one or both directions. Its tensors are the input, the states and the parameters."""

    @staticmethod
    def forward(context: Any, session: Session, op: Any, options: tuple[Any, ...], *tensors: Proxy) -> Any:
        batch_sizes, count, has_biases, train, is_bidirectional = options
        input, states, parameters = tensors[0], tensors[1 : 1 + count], tensors[1 + count :]
        (reserve,) = session.call(
            "metatrace.recurrent_reserve.default", (input, states, parameters, is_bidirectional), {}
        )
        settings = states if count == 2 else states[0], parameters, has_biases, 1, 0.0, train, is_bidirectional
        with torch.enable_grad():
            results = session.record(
                op, (input, *settings, False) if batch_sizes is None else (input, batch_sizes, *settings), {}
            )
        context.session, context.cell, context.options = session, str(op).split(".")[1], options
        context.set_materialize_grads(False)
        # oneDNN keeps the output too. Another object stands for it, since the loop lets the program write to it.
        context.save_for_backward(wrap(reserve), wrap(results[0]._value), *tensors)
        return results

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        batch_sizes, count, has_biases, _, is_bidirectional = context.options
        session = context.session
        if any(gradient is not None and private.is_transformed(gradient) for gradient in gradients):
            session.remarks.refuse("the gradient of a recurrent layer under vmap or another transform is not modelled")
        with private.functions_off():
            reserve, _, input, *rest = context.saved_tensors
            layer = input, rest[:count], rest[count:], is_bidirectional, context.cell, has_biases, batch_sizes
            args = *layer, reserve, gradients, context.needs_input_grad[3:]
            if torch.is_grad_enabled():
                session.remarks.inexact("the gradient of a recurrent layer", "create_graph keeps its steps' results")
            return None, None, None, *_Gradients.apply(session, args, input, *rest, *gradients)


class _Gradients(torch.autograd.Function):
    """Those of a layer. With `create_graph` they depend on the tensors after `args`, as in eager."""

    @staticmethod
    def forward(context: Any, session: Session, args: tuple[Any, ...], *_: Any) -> Any:
        context.session = session
        # Where the graph is retained, the steps' gradients cannot take the place of the reserve.
        second = session.call("metatrace.recurrent_reserve.default", args[:4], {}) if private.retains_graph() else None
        results = session.call("metatrace.recurrent_backward.default", args, {})
        del second
        return tuple(result and wrap(result) for result in results)

    @staticmethod
    def backward(context: Any, *_: Any) -> Any:
        context.session.remarks.refuse("the second derivative of a recurrent layer is not modelled")


def layer_by_layer(session: Session, op: private.Operator, args: tuple[Any, ...]) -> Any:
    """The results of one of `OPERATORS`, with the gradients of each layer as one call."""
    session.preview(str(op), args, {})
    is_packed = str(op).endswith(".data")
    if is_packed:
        output, batch_sizes, hidden, parameters, has_biases, layers, dropout, train, is_bidirectional = args
    else:
        output, hidden, parameters, has_biases, layers, dropout, train, is_bidirectional, is_batch_first = args
    is_transposed = not is_packed and is_batch_first
    states = [hidden] if isinstance(hidden, torch.Tensor) else list(hidden)
    options = batch_sizes if is_packed else None, len(states), has_biases, train, is_bidirectional
    directions, each = 2 if is_bidirectional else 1, len(parameters) // layers
    output, finals = output.transpose(0, 1) if is_transposed else output, []
    for layer in range(layers):
        if layer and dropout and train:
            output = torch.dropout(output, dropout, True)
        own = [state.narrow(0, layer * directions, directions) for state in states] if layers > 1 else states
        output, *final = _Layer.apply(
            session, op, options, output, *own, *parameters[layer * each : (layer + 1) * each]
        )
        finals.append(final)
    joined = [torch.cat(parts) for parts in zip(*finals, strict=True)] if layers > 1 else finals[0]
    return output.transpose(0, 1) if is_transposed else output, *joined
