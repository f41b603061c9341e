"""What a function does with its variables, as its bytecode shows."""

from __future__ import annotations

import dis
from types import CodeType
from typing import Any

LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_FILLERS = ("append", "appendleft", "extend", "add", "update")


def _is_filled(steps: list[dis.Instruction]) -> bool:
    """Whether these steps use the value on top of the stack as in `it.append(...)`, `it[key] = ...` or both."""
    depth = 1
    for step in steps:
        if step.opname == "STORE_SUBSCR":
            return depth == 2
        effect = dis.stack_effect(step.opcode, step.arg)
        if depth == 1 and step.opname != "EXTENDED_ARG" and (effect < 1 or step.opname in _ATTRIBUTE_LOADS):
            return step.argval in _FILLERS
        if (depth := depth + effect) < 1:
            break
    return False


def is_read_in(steps: list[dis.Instruction], name: str) -> bool:
    """Whether they do more with a variable than fill it, as they would with a cache."""
    for index, step in enumerate(steps):
        is_named = step.argval == name and step.opname in (*LOADS[1:], *_ATTRIBUTE_LOADS)
        if is_named and not _is_filled(steps[index + 1 :]):
            return True
    return any(reads(step.argval, name) for step in steps if isinstance(step.argval, CodeType))


def reads(code: CodeType, name: str) -> bool:
    return is_read_in(list(dis.get_instructions(code)), name)


def is_carried(code: CodeType, name: str) -> bool:
    """Whether it branches on a variable, or reads what an earlier call has left there. To add to it is neither."""
    steps = list(dis.get_instructions(code))
    named = [(index, step) for index, step in enumerate(steps) if step.argval == name]
    stores = {step.positions: index for index, step in named if "STORE" in step.opname}
    for index, step in named:
        # Both halves of `+=` have one position.
        if step.opname in (*LOADS[1:], *_ATTRIBUTE_LOADS) and step.positions not in stores:
            end = next(each for each in steps[index:] if each.opname.startswith(("STORE", "POP", "RETURN", "RAISE")))
            if "JUMP" in end.opname or (end.argval != name and all(index < store for store in stores.values())):
                return True
    return any(is_carried(inner, name) for inner in code.co_consts if isinstance(inner, CodeType))


def in_block(steps: list[dis.Instruction], code: CodeType) -> list[dis.Instruction]:
    """Of the steps from a `with` statement on, those whose errors reach its handler."""
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]

    def handlers(offset: int) -> list[int]:
        inner = [entry.target for entry in entries if entry.start <= offset < entry.end]
        return inner and inner + handlers(inner[0])

    own = set(handlers(steps[1].offset)[:1])
    return [step for step in steps if own.issubset(handlers(step.offset))]


def names_of(step: dis.Instruction) -> tuple[Any, ...]:
    """Python 3.13 loads or stores two locals in one instruction."""
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)
