"""Rules for users' own operators."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from . import _core

Rule = TypeVar("Rule", bound=Callable[..., Any])
Count = Callable[..., int | _core.SymInt] | None


def _cast_policy(name: str) -> _core.CastPolicy:
    policies = {policy.name.lower(): policy for policy in _core.CastPolicy}
    if name not in policies:
        raise _core.InputError(f"{name!r} is no autocast policy: give one of {', '.join(policies)}")
    return policies[name]


def register_rule(
    op: Any,
    *,
    flops: Count = None,
    scratch: Count = None,
    bytes_read: Count = None,
    bytes_written: Count = None,
    composite: bool = False,
    autocast: str | Mapping[str, str] = "none",
    same_device: bool = False,
    random: bool = False,
    side_effects: bool = False,
    body: str | None = None,
    operands: str | None = None,
) -> Callable[[Rule], Rule]:
    """A decorator that makes a function the rule of an operator, for the graphs that are made from then on.

    `op` is a PyTorch operator, or its schema: `"mylib::scale(Tensor x, float factor) -> Tensor"`. The function gets the
    arguments with a MetaTensor for each tensor, and returns the results likewise. It replaces any earlier rule.

    `flops`, `scratch`, `bytes_read` and `bytes_written` take the same arguments, and return a count. A `composite` rule
    makes its results with `call_operator`, whose calls count. `autocast` is a policy, or one for "cpu" and "cuda".
    A built-in operator keeps whatever is not given, but with `scratch` it is one kernel and has no steps.

    `body` and `operands` name the parameters of an operator that runs a subgraph once, with a `*` before `operands` if
    they are its remaining arguments. The function then gets the other arguments, and returns the modes that it sets.
    """
    if (body is None) != (operands is None):
        raise _core.InputError("an operator with a subgraph needs both body and operands")
    if body and (flops or scratch or bytes_read or bytes_written or composite or same_device or autocast != "none"):
        raise _core.InputError("an operator with a subgraph has the costs and the policies of the calls inside")
    policies = {"cpu": autocast, "cuda": autocast} if isinstance(autocast, str) else dict(autocast)
    if others := policies.keys() - {"cpu", "cuda"}:
        raise _core.InputError(f"autocast is known on cpu and cuda, not on {min(others)}")
    counts = {"flops": flops, "scratch": scratch, "bytes_read": bytes_read, "bytes_written": bytes_written}
    for keyword, count in counts.items():
        if count is not None and not callable(count):
            raise TypeError(f"{keyword} must be a function of the operator's arguments, not {type(count).__name__}")
    flags = {"composite": composite, "same_device": same_device, "random": random, "side_effects": side_effects}
    properties: dict[str, Any] = counts | {keyword: bool(flag) for keyword, flag in flags.items()}
    properties |= {f"{device}_autocast": _cast_policy(policies.get(device, "none")) for device in ("cpu", "cuda")}
    properties |= {"body": body, "operands": operands}
    if not isinstance(op, str):
        from ._trace import private

        op = str(private.schema_of(private.as_operator(op)))
    found = re.fullmatch(r"\s*(\w+)::(\w+)(?:\.(\w+))?(\(.*\S)\s*", op, flags=re.DOTALL)
    if not found:
        raise _core.InputError(f'{op!r} is not a schema such as "mylib::scale(Tensor x, float factor) -> Tensor"')
    space, name, overload, schema = found.groups()
    # PyTorch's higher-order operators have no overloads.
    full_name = f"{space}.{name}" if space == "higher_order" else f"{space}.{name}.{overload or 'default'}"

    def register(rule: Rule) -> Rule:
        _core.register_rule(full_name, schema, rule, properties)
        return rule

    return register


def call_operator(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Inside a rule, the results of another operator, such as `"aten.mm.default"` or `torch.ops.aten.mm.default`."""
    flat, are_lists = _core.call_step(str(op), args, kwargs)
    return as_returned([tuple(result) if type(result) is list else result for result in grouped(flat, are_lists)])


def as_returned(results: Sequence[Any]) -> Any:
    """As an operator gives them: None, the one result, or a tuple."""
    return results[0] if len(results) == 1 else tuple(results) or None


def grouped(flat: Sequence[Any], are_lists: Sequence[bool]) -> list[Any]:
    """One item for each result of a schema. Several lists are equally long."""
    lists = sum(are_lists)
    length = (len(flat) - len(are_lists) + lists) // max(lists, 1)
    items = iter(flat)
    return [[next(items) for _ in range(length)] if is_list else next(items) for is_list in are_lists]
