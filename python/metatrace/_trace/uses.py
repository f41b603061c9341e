"""What the program is about to do with a symbolic number. Its source shows that."""

from __future__ import annotations

import ast
import inspect
import itertools
from typing import Any

from .._core import Author
from . import syntax
from .locations import author_of, frames_outside, is_program
from .syntax import Parents, callee_of

OUTPUTS = frozenset(
    (
        *("print", "pprint", "write", "log", "debug", "info", "warn", "warning", "error", "critical", "exception"),
        *("info_once", "warning_once", "add_scalar", "set_postfix", "set_description"),
    )
)
_TEXTS = frozenset(("format", "str", "repr"))
_FUNCTIONS = frozenset(("float", "round", "abs", "exp", "log", "log2", "log10", "sqrt", "pow"))
_CONTAINERS = (ast.BinOp, ast.UnaryOp, ast.Tuple, ast.List, ast.Dict, ast.keyword)


def callee() -> str:
    """The name of the function that the program is calling, such as `isnan`."""
    return next((callee_of(syntax.running(frame)[0]) for frame in frames_outside() if is_program(frame)), "")


def programs_own(node: ast.AST, variables: dict[str, Any]) -> Any:
    """The function that a node calls, if it is the program's. Such a `log` may branch on what it is given."""
    function = syntax.named(node.func, variables) if isinstance(node, ast.Call) else None
    return (
        function
        if inspect.isfunction(function) and author_of(function.__code__.co_filename) is Author.PROGRAM
        else None
    )


def _is_output(node: ast.AST, parents: Parents, variables: dict[str, Any]) -> bool:
    text = parents[node] if isinstance(node, ast.FormattedValue) else node
    if programs_own(node, variables) or callee_of(parents.get(text)) in ("float", "int"):
        return False
    if isinstance(node, ast.BinOp):
        return isinstance(node.op, ast.Mod) and isinstance(getattr(node.left, "value", None), str)
    name = callee_of(node)
    is_statement = isinstance(parents.get(node), ast.Expr) or name == "print"
    return isinstance(node, ast.FormattedValue) or name in _TEXTS or (name in OUTPUTS and is_statement)


def _reads_of(assignment: ast.AST, parents: Parents) -> list[ast.Name]:
    """The reads of the variable that it assigns. Empty if it assigns anything else."""
    if not isinstance(assignment, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return []
    target, *others = assignment.targets if isinstance(assignment, ast.Assign) else [assignment.target]
    if others or not isinstance(target, ast.Name):
        return []
    own = next(each for each in syntax.around(target, parents) if isinstance(each, (*syntax.FUNCTIONS, ast.Module)))
    return syntax.mentions(target.id, own, ast.Load) if syntax.scope_of(target.id, target, parents) is own else []


def _ends_as_text(node: ast.AST, parents: Parents, variables: dict[str, Any], names: frozenset[str]) -> bool:
    parent = parents[node]
    if _is_output(node, parents, variables) or _is_output(parent, parents, variables):
        return True
    if isinstance(parent, _CONTAINERS) or callee_of(parent) in _FUNCTIONS:
        return _ends_as_text(parent, parents, variables, names)
    reads = _reads_of(parent, parents)
    return bool(reads) and all(
        read.id in names or _ends_as_text(read, parents, variables, names | {read.id}) for read in reads
    )


def is_only_shown() -> bool:
    """Whether the number goes into text or a log, and nowhere else."""
    frames = list(itertools.takewhile(lambda frame: not is_program(frame), frames_outside()))
    if any(frame.f_globals.get("__package__") == "logging" for frame in frames):
        return True
    for frame in filter(is_program, frames_outside()):
        node, parents = syntax.running(frame)
        return node is not None and _ends_as_text(node, parents, syntax.variables_in(frame), frozenset())
    return False
