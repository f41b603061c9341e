"""Operators under `vmap` for which PyTorch's rule would fix the sizes.

As in `derivatives`, each has eager's values and sizes but not its temporaries, and is used only for symbolic sizes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import derivatives, private
from .composites import Call

aten = torch.ops.aten
# It gets the operator, the number of examples, the arguments, which of them have examples in front, and the keywords.
Rule = Callable[[private.Operator, Any, list[Any], list[bool], dict[str, Any]], Any]


def _in_front(count: Any, tensor: Tensor, is_mapped: bool) -> Tensor:
    return tensor if is_mapped else tensor.expand(count, *tensor.shape)


def _by_rows(places: Sequence[int], op: Any, count: Any, args: list[Any], mapped: list[bool], kwargs: Any) -> Any:
    """The operator treats the rows of those arguments apart, so the examples become more rows."""
    if any(is_mapped and place not in places for place, is_mapped in enumerate(mapped)):
        return NotImplemented
    for place in places:
        whole = _in_front(count, args[place], mapped[place])
        rows, args[place] = whole.size(1), whole.flatten(0, 1)
    if "upsample" in op.name() and "backward" in op.name():
        args[2] = [count * rows, *args[2][1:]]
    return private.pytree.tree_map_only(Tensor, lambda result: result.unflatten(0, (count, rows)), op(*args, **kwargs))


def _along_dim(op: Any, count: Any, args: list[Any], mapped: list[bool], kwargs: Any) -> Any:
    """Its second argument is a dimension, which moves by one."""
    tensors = [
        _in_front(count, arg, is_mapped) if isinstance(arg, Tensor) else arg
        for arg, is_mapped in zip(args, mapped, strict=True)
    ]
    dim = args[1]
    return op(tensors[0], dim + (dim >= 0), *tensors[2:], **kwargs) if tensors[0].dim() > 1 else NotImplemented


def _into_zeros(op: Any, count: Any, args: list[Any], mapped: list[bool], kwargs: Any) -> Any:
    """The gradient of a slice, which takes the whole tensor's sizes and a dimension."""
    gradient, sizes, dim, *rest = args
    return op(gradient, [count, *sizes], dim + (dim >= 0), *rest)


def _by_elements(op: Any, count: Any, args: list[Any], mapped: list[bool], kwargs: Any) -> Any:
    """Its arguments are tensors of the same sizes."""
    return op(*map(partial(_in_front, count), args, mapped), **kwargs)


def _embedding_backward(op: Any, count: Any, args: list[Any], mapped: list[bool], kwargs: Any) -> Any:
    """Each example has a table of its own, in one long table."""
    rows, padding, scales = args[2:]
    gradient, indices = (_in_front(count, args[place], mapped[place]) for place in (0, 1))
    starts = torch.arange(count, device=indices.device).view(count, *[1] * (indices.dim() - 1)) * rows
    tables = op(gradient, indices + starts, count * rows, -1, scales).unflatten(0, (count, rows))
    if padding >= 0:
        tables.select(1, padding).zero_()
    return tables


def _convolution_backward(op: Any, count: Any, args: list[Any], mapped: list[bool], kwargs: Any) -> Any:
    """For the weight's gradient, each example is a group of its own."""
    weight, _, *settings, groups, wanted = args[2:]
    if mapped[2] or settings[3]:
        return NotImplemented
    gradient, input = (_in_front(count, args[place], mapped[place]) for place in (0, 1))
    of_input = of_weight = None
    if wanted[0]:
        of_input = _by_rows((0, 1), op, count, [*args[:-1], [True, False, False]], mapped, kwargs)[0]
    if wanted[1]:
        sides = (tensor.transpose(0, 1).flatten(1, 2) for tensor in (gradient, input))
        weights = _in_front(count, weight, False).flatten(0, 1)
        of_weight = op(*sides, weights, None, *settings, groups * count, [False, True, False])[1].unflatten(
            0, (count, -1)
        )
    return of_input, of_weight, gradient.sum([1, *range(3, gradient.dim())]) if wanted[2] else None


def _cat(call: Call, level: Any) -> Any:
    parts, dim = call.positional()
    if len({part.dim() for part in parts}) > 1:
        return NotImplemented
    with level.lower():
        wholes = [_in_front(level.batch_size(), *private.unmapped(part, level)) for part in parts]
        return torch.cat(wholes, dim + (dim >= 0))


def _by_rule(rule: Rule, call: Call, level: Any) -> Any:
    with level.lower():
        pairs = [private.unmapped(arg, level) if isinstance(arg, Tensor) else (arg, False) for arg in call.positional()]
        args, mapped = map(list, zip(*pairs, strict=True))
        return rule(call.op, level.batch_size(), args, mapped, call.kwargs) if any(mapped) else NotImplemented


def _at_vmap(apply: Callable[[Call, Any], Any], call: Call) -> Any:
    """Any transform inside the `vmap` has its turn first."""
    level = private.innermost_vmap()
    results = NotImplemented if level is None else apply(call, level)
    return private.pytree.tree_map_only(Tensor, lambda result: private.mapped(result, level), results)


def _nll_loss(call: Call) -> Any:
    scores, target, weight, reduction, ignored = call.positional()
    dim, counts = min(scores.dim() - 1, 1), target != ignored
    classes = torch.where(counts, target, 0)
    weights = counts.to(scores.dtype) if weight is None else weight[classes] * counts
    losses = torch.where(counts, -scores.gather(dim, classes.unsqueeze(dim)).squeeze(dim) * weights, 0)
    return losses.sum() / weights.sum() if reduction == 1 else losses.sum() if reduction else losses


def _attention(call: Call) -> Any:
    query, key, value, mask, *rest = call.positional()
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.where(mask, query.new_zeros(()), -torch.inf)
    return aten._scaled_dot_product_attention_math(query, key, value, mask, *rest, **call.kwargs)[0]


def _linear(call: Call) -> Any:
    input, weight, bias = call.positional()
    return input @ weight.t() if bias is None else input @ weight.t() + bias


def _upsample(call: Call) -> Any:
    image, sizes, *options, scales = call.args
    sizes = sizes or [torch.sym_int(size * scale) for size, scale in zip(image.shape[2:], scales, strict=True)]
    return call.op.overloadpacket.default(image, sizes, *options, *(scales or ()))


_UPSAMPLINGS = [f"upsample_{kind}2d" for kind in ("nearest", "bilinear", "bicubic")]
_ROWS: dict[private.Operator, tuple[int, ...]] = {
    aten.convolution.default: (0,),
    aten.max_pool2d_with_indices.default: (0,),
    aten.max_pool2d_with_indices_backward.default: (0, 1, 7),
    **dict.fromkeys((aten.avg_pool2d.default, aten._adaptive_avg_pool2d.default), (0,)),
    **dict.fromkeys((aten.avg_pool2d_backward.default, aten._adaptive_avg_pool2d_backward.default), (0, 1)),
    **{getattr(aten, name + part).default: (0,) for name in _UPSAMPLINGS for part in ("", "_backward")},
}
_RULES: dict[private.Operator, Rule] = {
    **{op: partial(_by_rows, places) for op, places in _ROWS.items()},
    **dict.fromkeys((aten.gather.default, aten.scatter_add.default, aten.scatter.src, aten.sort.default), _along_dim),
    **dict.fromkeys((aten.slice_backward.default, aten.select_backward.default), _into_zeros),
    aten.gelu_backward.default: _by_elements,
    aten.embedding_dense_backward.default: _embedding_backward,
    aten.convolution_backward.default: _convolution_backward,
}
HANDLERS: dict[private.Operator, Callable[[Call], Any]] = {
    **{op: partial(_at_vmap, partial(_by_rule, rule)) for op, rule in _RULES.items()},
    aten.cat.default: partial(_at_vmap, _cat),
    # These are written in other operators above every transform, so their gradients need no rule.
    **{getattr(aten, name).vec: _upsample for name in _UPSAMPLINGS},
    aten.linear.default: lambda call: _linear(call) if call.args[0].dim() == 3 else NotImplemented,
    aten.nll_loss_nd.default: _nll_loss,
    aten.scaled_dot_product_attention.default: _attention,
    **dict.fromkeys(derivatives.PLAIN_NORMS, lambda call: derivatives.PLAIN_NORMS[call.op](*call.args)),
}


def under_vmap(call: Call) -> Any:
    """The result, or NotImplemented if PyTorch's own rule is to run."""
    counts = private.vmap_sizes()
    sizes = [*counts, *(size for tensor in call.tensors() for size in tensor.shape)]
    if not (counts and call.op in HANDLERS and derivatives.is_symbolic(sizes)):
        return NotImplemented
    if (result := HANDLERS[call.op](call)) is not NotImplemented:
        call.session.remarks.inexact(f"{call.op} under vmap", "PyTorch's own rule would fix its sizes")
    return result
