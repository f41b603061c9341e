"""The source of the running program: where it is, and what its names stand for."""

from __future__ import annotations

import ast
import dis
import inspect
import itertools
import linecache
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

Parents = dict[ast.AST, ast.AST]
_METADATA = ("shape", "dtype", "ndim", "size", "nbytes", "strides")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


@lru_cache(maxsize=16)
def _parents_in(source: str) -> Parents:
    try:
        return {child: node for node in ast.walk(ast.parse(source)) for child in ast.iter_child_nodes(node)}
    except SyntaxError:
        return {}


def parents_in(code: CodeType, table: dict[str, Any]) -> Parents:
    """Of the nodes of its file. Empty if it has no source. `table` has its globals."""
    return _parents_in("".join(linecache.getlines(code.co_filename, table)))


def running(frame: FrameType) -> tuple[ast.AST | None, Parents]:
    """The call, the operator or the f-string that the frame is at."""
    parents = parents_in(frame.f_code, frame.f_globals)
    _, last, start, end = _position_of(frame)
    if dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith(("FORMAT", "CONVERT")):
        # Python makes an f-string of `"%s" % (x,)`, and places its parts at the operands.
        for node in parents:
            if isinstance(node, ast.BinOp) and (last, end) in map(_end_of, getattr(node.right, "elts", ())):
                return node, parents
    calls = (node for node in parents if isinstance(node, ast.Call | ast.BinOp | ast.JoinedStr | ast.FormattedValue))
    # A method's call is placed at its name, so only the end is compared. Inner expressions come last.
    found = [node for node in calls if _end_of(node) == (last, end)]
    return next((node for node in found if node.col_offset == start), found[-1] if found else None), parents


def _position_of(frame: FrameType) -> list[int]:
    """The first and the last line, and the first and the last column, or zeros."""
    return [each or 0 for each in next(itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))]


def _start_of(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end_of(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def callee_of(node: ast.AST | None) -> str:
    return getattr(node.func, "attr", getattr(node.func, "id", "")) if isinstance(node, ast.Call) else ""


def around(node: ast.AST, parents: Parents) -> Iterator[ast.AST]:
    """From the innermost."""
    while node in parents:
        yield (node := parents[node])


def variables_in(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 the frame keeps a copy of its variables, which would keep the tensors in them alive."""
    own = frame.f_locals
    variables = {**frame.f_globals, **own}
    code = frame.f_code
    if (
        sys.version_info < (3, 13)
        and code.co_flags & inspect.CO_OPTIMIZED
        and not {"locals", "vars"} & {*code.co_names}
    ):
        own.clear()
    return variables


def named(node: ast.AST, variables: dict[str, Any]) -> Any:
    """What a dotted name stands for, without running any code."""
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(named(node.value, variables), node.attr, None)
    return variables.get(node.id) if isinstance(node, ast.Name) else None


def _binds(scope: ast.AST, name: str) -> bool:
    nodes = list(ast.walk(scope))
    return any(getattr(node, "arg", None) == name and isinstance(node, ast.arg) for node in nodes) or (
        any(isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store) for node in nodes)
        and not any(
            isinstance(node, ast.Global | ast.Nonlocal) and name in node.names for node in ast.iter_child_nodes(scope)
        )
    )


def scope_of(name: str, node: ast.AST, parents: Parents) -> ast.AST:
    """The function or the module whose variable the name is there."""
    *inner, module = around(node, parents)
    return next((scope for scope in inner if isinstance(scope, FUNCTIONS) and _binds(scope, name)), module)


def mentions(name: str, scope: ast.AST, context: type) -> list[ast.Name]:
    """`context` is `ast.Load` or `ast.Store`."""
    return [
        each for each in ast.walk(scope) if isinstance(each, ast.Name) and each.id == name and type(each.ctx) is context
    ]


def read_later(frame: FrameType) -> tuple[list[tuple[Any, int]], bool]:
    """The objects whose data the statements after the running one read, each with its line.

    The search stops at the end of the function or of a `fake` block, and the second result says if it was a block.
    """
    parents, (_, last, _, column) = parents_in(frame.f_code, frame.f_globals), _position_of(frame)
    here = last, column
    spans = [node for node in parents if isinstance(node, ast.stmt) and _start_of(node) < here <= _end_of(node)]
    if not spans or frame.f_code.co_name == "<lambda>":
        return [], False
    block = next(
        node for node in around(spans[-1], parents) if isinstance(node, (*FUNCTIONS, ast.Module)) or _is_fake(node)
    )
    variables, end = variables_in(frame), _end_of(spans[-1])
    names = (node for node in ast.walk(block) if isinstance(node, ast.Name | ast.Attribute))
    reads = (node for node in names if isinstance(node.ctx, ast.Load) and _start_of(node) >= end)
    of_data = (node for node in reads if getattr(parents[node], "attr", "") not in _METADATA)
    return [(named(node, variables), node.lineno) for node in of_data], _is_fake(block)


def _is_fake(node: ast.AST) -> bool:
    return isinstance(node, ast.With) and any(callee_of(item.context_expr) == "fake" for item in node.items)
