"""What the program is about to do with a number that it asks of tensor data. Its code shows that."""

from __future__ import annotations

import ast
import dis
import inspect
import itertools
import linecache
from functools import lru_cache
from types import CodeType, FrameType

from ..._core import Author
from ..locations import author_of, frames_outside

_OUTPUTS = frozenset(
    (
        "print",
        "write",
        "log",
        "debug",
        "info",
        "warn",
        "warning",
        "error",
        "add_scalar",
        "set_postfix",
        "set_description",
    )
)
_WARNINGS = frozenset(("warn", "warning", "warning_once"))
_TEXTS = frozenset(("format", "str", "repr"))
_FUNCTIONS = frozenset(("float", "round", "abs", "exp", "log", "log2", "log10", "sqrt", "pow"))
_CONTAINERS = (ast.BinOp, ast.UnaryOp, ast.Tuple, ast.List, ast.Dict, ast.keyword)
_ENDS = ("RETURN", "YIELD", "STORE", "DELETE", "POP_TOP")


def _is_program(frame: FrameType) -> bool:
    return author_of(frame.f_code.co_filename) is Author.PROGRAM


# Branches, from the bytecode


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
        if _is_program(frame):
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


# Other uses, from the source


@lru_cache(maxsize=16)
def _parents_in(source: str) -> dict[ast.AST, ast.AST]:
    try:
        return {child: node for node in ast.walk(ast.parse(source)) for child in ast.iter_child_nodes(node)}
    except SyntaxError:
        return {}


def _running(frame: FrameType) -> tuple[ast.AST | None, dict[ast.AST, ast.AST]]:
    code: CodeType = frame.f_code
    parents = _parents_in("".join(linecache.getlines(code.co_filename, frame.f_globals)))
    _, last, _, end = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None))
    calls = (node for node in parents if isinstance(node, ast.Call | ast.BinOp))
    # A method's call is placed at its name, so only the end is compared. Inner expressions come last.
    found = [node for node in calls if (node.end_lineno, node.end_col_offset) == (last, end)]
    start = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None))[2]
    return next((node for node in found if node.col_offset == start), found[-1] if found else None), parents


def _callee(node: ast.AST | None) -> str:
    return getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""


def callee() -> str:
    """The name of the function that the program is calling, such as `isnan`."""
    return next((_callee(_running(frame)[0]) for frame in frames_outside() if _is_program(frame)), "")


def _named(node: ast.AST, frame: FrameType) -> object:
    """What a dotted name stands for, without running any code."""
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(_named(node.value, frame), node.attr, None)
    return frame.f_locals.get(node.id, frame.f_globals.get(node.id)) if isinstance(node, ast.Name) else None


def _is_programs_own(node: ast.AST, frame: FrameType) -> bool:
    """Such a `log` may keep the number, and branch on it later."""
    function = _named(node.func, frame) if isinstance(node, ast.Call) else None
    return inspect.isfunction(function) and author_of(function.__code__.co_filename) is Author.PROGRAM


def _is_output(node: ast.AST, parents: dict[ast.AST, ast.AST], frame: FrameType) -> bool:
    text = parents[node] if isinstance(node, ast.FormattedValue) else node
    if _is_programs_own(node, frame) or _callee(parents.get(text)) in ("float", "int"):
        return False
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.Mod) and isinstance(getattr(node.left, "value", None), str)
    is_statement = isinstance(parents.get(node), ast.Expr) or _callee(node) == "print"
    return (
        isinstance(node, ast.FormattedValue) or _callee(node) in _TEXTS or (_callee(node) in _OUTPUTS and is_statement)
    )


def _ends_as_text(
    node: ast.AST, parents: dict[ast.AST, ast.AST], frame: FrameType, names: frozenset[str] = frozenset()
) -> bool:
    parent = parents[node]
    if _is_output(node, parents, frame) or _is_output(parent, parents, frame):
        return True
    if isinstance(parent, _CONTAINERS) or _callee(parent) in _FUNCTIONS:
        return _ends_as_text(parent, parents, frame, names)
    if not (isinstance(parent, ast.Assign) and len(parent.targets) == 1 and isinstance(parent.targets[0], ast.Name)):
        return False
    scope: ast.AST = parent
    name = parent.targets[0].id
    while not isinstance(scope, ast.FunctionDef | ast.Module):
        scope = parents[scope]
    if any(isinstance(each, ast.Global | ast.Nonlocal) and name in each.names for each in ast.walk(scope)):
        return False
    uses = [each for each in ast.walk(scope) if isinstance(each, ast.Name) and each.id == name]
    reads = [use for use in uses if isinstance(use.ctx, ast.Load)]
    return name in names or (bool(reads) and all(_ends_as_text(read, parents, frame, names | {name}) for read in reads))


def is_only_shown() -> bool:
    """Whether the number goes into text or a log, and nowhere else."""
    frames = list(itertools.takewhile(lambda frame: not _is_program(frame), frames_outside()))
    if any(frame.f_globals.get("__package__") == "logging" for frame in frames):
        return True
    for frame in filter(_is_program, frames_outside()):
        node, parents = _running(frame)
        return node is not None and _ends_as_text(node, parents, frame)
    return False
