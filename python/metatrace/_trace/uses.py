"""What the program is about to do with a symbolic number. Its source shows that."""

from __future__ import annotations

import ast
import inspect
import itertools
import linecache
import re
from functools import lru_cache
from types import CodeType, FrameType

from .._core import Author
from .locations import author_of, frames_outside, is_program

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
_TEXTS = frozenset(("format", "str", "repr"))
_FUNCTIONS = frozenset(("float", "round", "abs", "exp", "log", "log2", "log10", "sqrt", "pow"))
_LOOKUPS = frozenset(
    (
        *("getattr", "hasattr", "setattr", "delattr", "get", "pop", "setdefault", "index", "int", "float", "eval"),
        *("get_submodule", "get_parameter", "get_buffer", "add_module", "register_parameter", "register_buffer"),
    )
)
_PARTS_OF_TEXT = (ast.FormattedValue, ast.JoinedStr, ast.BinOp, ast.IfExp, ast.Tuple, ast.Subscript)
_CONTAINERS = (ast.BinOp, ast.UnaryOp, ast.Tuple, ast.List, ast.Dict, ast.keyword)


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
    calls = (node for node in parents if isinstance(node, ast.Call | ast.BinOp | ast.JoinedStr | ast.FormattedValue))
    # A method's call is placed at its name, so only the end is compared. Inner expressions come last.
    found = [node for node in calls if (node.end_lineno, node.end_col_offset) == (last, end)]
    start = next(itertools.islice(code.co_positions(), frame.f_lasti // 2, None))[2]
    return next((node for node in found if node.col_offset == start), found[-1] if found else None), parents


def _callee(node: ast.AST | None) -> str:
    return getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""


def callee() -> str:
    """The name of the function that the program is calling, such as `isnan`."""
    return next((_callee(_running(frame)[0]) for frame in frames_outside() if is_program(frame)), "")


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


def _reads_of(assignment: ast.AST, parents: dict[ast.AST, ast.AST]) -> list[ast.Name]:
    """The reads of the local variable that it assigns. Empty if it assigns anything else."""
    if not (isinstance(assignment, ast.Assign) and [*map(type, assignment.targets)] == [ast.Name]):
        return []
    scope: ast.AST = assignment
    name = ast.unparse(assignment.targets[0])
    while not isinstance(scope, ast.FunctionDef | ast.Module):
        scope = parents[scope]
    if any(isinstance(each, ast.Global | ast.Nonlocal) and name in each.names for each in ast.walk(scope)):
        return []
    uses = [each for each in ast.walk(scope) if isinstance(each, ast.Name) and each.id == name]
    return [use for use in uses if isinstance(use.ctx, ast.Load)]


def _ends_as_text(
    node: ast.AST, parents: dict[ast.AST, ast.AST], frame: FrameType, names: frozenset[str] = frozenset()
) -> bool:
    parent = parents[node]
    if _is_output(node, parents, frame) or _is_output(parent, parents, frame):
        return True
    if isinstance(parent, _CONTAINERS) or _callee(parent) in _FUNCTIONS:
        return _ends_as_text(parent, parents, frame, names)
    reads = _reads_of(parent, parents)
    return bool(reads) and all(
        read.id in names or _ends_as_text(read, parents, frame, names | {read.id}) for read in reads
    )


def is_only_shown() -> bool:
    """Whether the number goes into text or a log, and nowhere else."""
    frames = list(itertools.takewhile(lambda frame: not is_program(frame), frames_outside()))
    if any(frame.f_globals.get("__package__") == "logging" for frame in frames):
        return True
    for frame in filter(is_program, frames_outside()):
        node, parents = _running(frame)
        return node is not None and _ends_as_text(node, parents, frame)
    return False


def _is_key(node: ast.AST, parents: dict[ast.AST, ast.AST], frame: FrameType, names: frozenset[str]) -> bool:
    parent = parents[node]
    if (isinstance(parent, ast.Subscript) and node is parent.slice) or _callee(parent) in _LOOKUPS:
        return True
    if isinstance(parent, ast.Compare):
        # A program that expects a word, or asserts what the text is, asks about the formula.
        texts = [side.value for side in (parent.left, *parent.comparators) if isinstance(side, ast.Constant)]
        return not isinstance(parents[parent], ast.Assert) and all(re.search(r"\d", str(text)) for text in texts)
    if isinstance(parent, _PARTS_OF_TEXT) or _callee(parent) in (*_TEXTS, "join"):
        return _is_key(parent, parents, frame, names)
    if isinstance(parent, ast.Return | ast.Lambda):
        return is_text_looked_up(frame.f_back)
    reads = [read for read in _reads_of(parent, parents) if read.id not in names]
    return any(_is_key(read, parents, frame, names | {read.id}) for read in reads)


def is_text_looked_up(frame: FrameType | None) -> bool:
    """Whether the text that this frame is making becomes a key or an attribute's name, or is compared or parsed."""
    if frame is None or not is_program(frame):
        return False
    node, parents = _running(frame)
    if node is not None and _is_key(node, parents, frame, frozenset()):
        return True
    return frame.f_code.co_name in ("<genexpr>", "<listcomp>") and is_text_looked_up(frame.f_back)
