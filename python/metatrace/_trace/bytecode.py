"""What a function does with its variables, as its bytecode shows."""

from __future__ import annotations

import dis
import functools
import re
from types import CodeType
from typing import Any, Literal

LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME")
_ENDS = ("POP_", "STORE", "PRINT", "RAISE", "RETURN", "JUMP", "FOR_ITER")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
# A large project has some thousands within reach.
_MOST_CODES = 16384
FILLERS = ("append", "appendleft", "extend", "insert", "add", "update", "__setitem__")


def _is_filled(steps: list[dis.Instruction]) -> bool:
    """Whether these steps use the value on top of the stack as in `it.append(...)`, `it[key] = ...` or both.

    `it.setdefault(key, [])` counts as `it[key]`.
    """
    depth, resume = 1, 0
    for step in steps:
        if step.offset < resume:
            continue
        resume = step.argval if step.opname == "JUMP_FORWARD" else 0
        if step.opname == "STORE_SUBSCR":
            return depth == 2
        effect = dis.stack_effect(step.opcode, step.arg, jump=False)
        is_on_the_way = step.opname == "EXTENDED_ARG" or step.argval == "setdefault"
        if depth == 1 and not is_on_the_way and (effect < 1 or step.opname in _ATTRIBUTE_LOADS):
            return step.argval in FILLERS
        if (depth := depth + effect) < 1:
            break
    return False


def _takes_no_item(steps: list[dis.Instruction], index: int) -> bool:
    """As in `len(it)`, `key in it`, `it is None` and `it += items`."""
    step, after = steps[index : index + 2]
    before = [each.argval for each in steps[max(index - 3, 0) : index] if each.opname != "PUSH_NULL"]
    return (
        "len" in before[-2 if step.opname in _ATTRIBUTE_LOADS else -1 :]
        or after.opname == "CONTAINS_OP"
        or after.opname.endswith("_NONE")
        or (step.opname in LOADS and any("STORE" in each.opname and each.positions == step.positions for each in steps))
    )


def is_read_in(steps: list[dis.Instruction], name: str, of_items: bool = False, is_local: bool = False) -> bool:
    """Whether they do more with a variable than fill it, as they would with a cache."""
    for index, step in enumerate(steps):
        is_load = step.opname in (*LOADS[1:], *_ATTRIBUTE_LOADS) or (is_local and LOADS[0] in step.opname)
        if not (is_load and name in names_of(step)) or _is_filled(steps[index + 1 :]):
            continue
        if not (of_items and _takes_no_item(steps, index)):
            return True
    return any(reads(step.argval, name, of_items) for step in steps if isinstance(step.argval, CodeType))


def reads(code: CodeType, name: str, of_items: bool = False) -> bool:
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return is_read_in(list(dis.get_instructions(code)), name, of_items, name in parameters)


def writes(code: CodeType, name: str) -> bool:
    steps = list(dis.get_instructions(code))
    named = (index for index, step in enumerate(steps) if step.argval == name)
    return any("STORE" in steps[index].opname or _is_filled(steps[index + 1 :]) for index in named)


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


@functools.lru_cache(maxsize=_MOST_CODES)
def type_calls(code: CodeType) -> frozenset[int]:
    """The offsets at which it loads the built-in `type` to call it, itself or through a function such as `map`."""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    calls = {step.positions[::2] for step in steps if step.opname.startswith("CALL") and step.positions}
    offsets = set()
    for before, step, after in zip(steps, steps[1:], steps[2:], strict=False):
        if step.argval == "type" and step.opname in LOADS[2:] and step.positions:
            # A call starts at the line and the column of what it calls.
            is_called = step.positions[::2] in calls and after.opname not in _ATTRIBUTE_LOADS
            if is_called or (before.opcode in dis.hasname and before.argval.endswith("map")):
                offsets.add(step.offset)
    return frozenset(offsets)


def asks_type(code: CodeType) -> bool:
    return bool(type_calls(code)) or any(asks_type(inner) for inner in code.co_consts if isinstance(inner, CodeType))


@functools.lru_cache(maxsize=_MOST_CODES)
def imports(code: CodeType, package: str) -> list[str]:
    """The full names of the modules that it imports, and of their top packages."""
    steps, names = list(dis.get_instructions(code)) if dis.opmap["IMPORT_NAME"] in code.co_code[::2] else [], []
    steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
    for level, step in zip(steps, steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            base = package.rsplit(".", level.argval - 1)[0] if level.argval else ""
            names += [name := f"{base}.{step.argval}".strip("."), name.partition(".")[0]]
    return names + [name for inner in code.co_consts if isinstance(inner, CodeType) for name in imports(inner, package)]


def in_block(code: CodeType, offset: int) -> list[dis.Instruction]:
    """The steps whose errors reach the handler of a `with` statement. After a call by hand, all that follow."""
    every = list(dis.get_instructions(code))
    steps = [step for step in every if step.offset >= offset]
    # From Python 3.14 on, the statement loads the method and calls it.
    if not steps or (steps[0].opname != "BEFORE_WITH" and every[-len(steps) - 1].opname != "LOAD_SPECIAL"):
        return steps
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]

    @functools.cache
    def handlers(offset: int) -> list[int]:
        inner = [entry.target for entry in entries if entry.start <= offset < entry.end]
        return inner and inner + handlers(inner[0])

    own = set(handlers(steps[1].offset)[:1])
    return [step for step in steps if own.issubset(handlers(step.offset))]


def _steps_with_effects(code: CodeType) -> list[tuple[dis.Instruction, int]]:
    """Python 3.11 makes a call in two instructions. Here it is the second."""
    steps, effect = [], 0
    for step in dis.get_instructions(code):
        effect += dis.stack_effect(step.opcode, step.arg, jump=False)
        if step.opname not in ("EXTENDED_ARG", "KW_NAMES", "PRECALL"):
            steps.append((step, effect))
            effect = 0
    return steps


def use_of_text(code: CodeType, offset: int, symbols: frozenset[str]) -> Literal["shown", "returned", "unknown"]:
    """For code with no source. The text that an instruction makes is also shown if it is compared with a formula."""
    steps, effects = zip(*_steps_with_effects(code), strict=True)
    place = max(index for index, step in enumerate(steps) if step.offset <= offset)
    # In the first instruction of a call, the nearest one before is an operand's.
    place += code.co_code[offset] == dis.opmap.get("PRECALL")
    start = max((index + 1 for index in range(place) if steps[index].opname.startswith(_ENDS)), default=0)
    first = next((step.argval for step in steps[start:] if step.opname.startswith(LOADS)), None)
    # How many values lie on the stack above the text.
    above = 0
    for index, step in enumerate(steps[place:], place):
        if index > place and (above := above + effects[index]) > 0:
            continue
        above = 0
        if _shows(step):
            return "shown"
        if step.opname == "RETURN_VALUE":
            return "returned"
        if step.opname in ("COMPARE_OP", "CONTAINS_OP"):
            constants = [each.argval for each in steps[start:index] if each.opname == "LOAD_CONST"]
            words = re.findall(r"\w+", str(constants))
            # A name that is there twice is a label, as in `f"n={n}" == "n=7"`.
            return "shown" if any(words.count(symbol) == 1 for symbol in symbols) else "unknown"
        if step.opname.startswith("CALL"):
            following = steps[index + 1]
            if following.opname == "RAISE_VARARGS" or (
                first == "print" and (following.opname == "POP_TOP" or _shows(following))
            ):
                return "shown"
        if index > place and not step.opname.startswith(("FORMAT", "BUILD_STRING", "BINARY_OP")):
            break
    return "unknown"


def _shows(step: dis.Instruction) -> bool:
    """As the interactive prompt does."""
    return step.opname == "PRINT_EXPR" or step.argrepr == "INTRINSIC_PRINT"


def names_of(step: dis.Instruction) -> tuple[Any, ...]:
    """Python 3.13 loads or stores two locals in one instruction."""
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)
