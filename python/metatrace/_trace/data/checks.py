"""Tells a check, which only raises or warns, from any other branch. The program's bytecode shows that."""

from __future__ import annotations

import dis

from ..locations import frames_outside, is_program

_WARNINGS = frozenset(("warn", "warning", "warning_once"))
_ENDS = ("RETURN", "YIELD", "STORE", "DELETE", "POP_TOP")


def passing_way() -> bool | None:
    """If the branch is a check that only raises or warns, the truth with which it passes."""
    for frame in frames_outside():
        steps = list(dis.get_instructions(frame.f_code))
        place = max(index for index, step in enumerate(steps) if step.offset <= frame.f_lasti)
        while steps[place].opname in ("PRECALL", "CALL", "TO_BOOL", "EXTENDED_ARG"):
            place += 1
        if "JUMP" in steps[place].opname and steps[place].opname.endswith(("IF_TRUE", "IF_FALSE")):
            places = {step.offset: index for index, step in enumerate(steps)}
            jumps_if, ways = steps[place].opname.endswith("TRUE"), (place + 1, places[steps[place].argval])
            for (way, other), truth in (ways, jumps_if), (ways[::-1], not jumps_if):
                if _only_complains(steps, places, way, other):
                    return truth
            return None
        if is_program(frame):
            return None
    return None


def _only_complains(steps: list[dis.Instruction], places: dict[int, int], start: int, other: int) -> bool:
    """Each path raises, or joins the other way with at most a warning, as after the first test of `a and b`."""
    pending, seen, complains = [(start, False, False)], set(), False
    while pending:
        place, has_acted, is_warning = state = pending.pop()
        if state in seen:
            continue
        seen.add(state)
        name = steps[place].opname
        if place == other or name.startswith(("RETURN", "YIELD", "RERAISE")):
            if has_acted or place != other:
                return False
        elif name == "RAISE_VARARGS":
            complains = True
        else:
            is_warning |= (
                name.startswith(("LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL")) and steps[place].argval in _WARNINGS
            )
            if is_warning and name == "POP_TOP":
                complains, is_warning = True, False
            else:
                has_acted |= name.startswith(_ENDS)
            if steps[place].opcode in dis.hasjrel:
                pending.append((places[steps[place].argval], has_acted, is_warning))
            if not name.startswith(("JUMP_FORWARD", "JUMP_BACKWARD")):
                pending.append((place + 1, has_acted, is_warning))
    return complains
