"""What the program is about to do with a symbolic number. Its source shows that."""

from __future__ import annotations

import ast
import enum
import inspect
import itertools
import linecache
import re
import weakref
from dataclasses import dataclass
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
# With the position of the key.
_LOOKUPS = {
    **dict.fromkeys(("get", "pop", "setdefault", "index", "open", "load", "add_module"), 0),
    **dict.fromkeys(("get_submodule", "get_parameter", "get_buffer", "register_parameter", "register_buffer"), 0),
    **dict.fromkeys(("getattr", "hasattr", "setattr", "delattr"), 1),
}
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
    if not isinstance(assignment, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.NamedExpr):
        return []
    target, *others = assignment.targets if isinstance(assignment, ast.Assign) else [assignment.target]
    if others or not isinstance(target, ast.Name):
        return []
    scope: ast.AST = assignment
    name = target.id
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
    reads = _reads_of(parent, parents) if isinstance(parent, ast.stmt) else []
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


class Fate(enum.IntEnum):
    """What becomes of some text."""

    KEPT = 0
    RETURNED = 1
    # It is looked up, compared or branched on.
    DECIDES = 2
    PARSED = 3


@dataclass
class _Text:
    """That of a formula with these symbols."""

    symbols: frozenset[str]
    parents: dict[ast.AST, ast.AST]
    frame: FrameType

    def fate(self, node: ast.AST, variables: frozenset[str] = frozenset()) -> Fate:
        """Follows it through the expressions and the local variables that it goes into."""
        parent = self.parents[node]
        if isinstance(parent, ast.Compare):
            return Fate.KEPT if self._is_formula_expected(parent, node) else Fate.DECIDES
        if isinstance(parent, ast.Call) and node in parent.args:
            if _callee(parent) in ("int", "float", "eval"):
                return Fate.PARSED
            is_key = node in parent.args[_LOOKUPS.get(_callee(parent), len(parent.args)) :][:1]
            if is_key or (_is_programs_own(parent, self.frame) and not isinstance(self.parents[parent], ast.Expr)):
                return Fate.DECIDES
        deciding = [getattr(parent, field, None) for field in ("slice", "test", "subject", "key")]
        if node in (*deciding, *getattr(parent, "keys", ()), *getattr(parent, "ifs", ())):
            return Fate.KEPT if isinstance(parent, ast.Assert) else Fate.DECIDES
        if isinstance(parent, ast.Return | ast.Lambda | ast.Yield):
            return Fate.RETURNED
        reads = [read for read in _reads_of(parent, self.parents) if read.id not in variables]
        fates = [self.fate(read, variables | {read.id}) for read in reads]
        if isinstance(parent, ast.expr | ast.keyword):
            fates.append(self.fate(parent, variables))
        return max(fates, default=Fate.KEPT)

    def _is_formula_expected(self, comparison: ast.Compare, node: ast.AST) -> bool:
        """The other side has one of its symbols or no digit, or the program asserts what the text is."""
        others = [side for side in (comparison.left, *comparison.comparators) if side is not node]
        constants = [each.value for side in others for each in ast.walk(side) if isinstance(each, ast.Constant)]
        is_searched_for = node is comparison.left and isinstance(comparison.ops[0], ast.In | ast.NotIn)
        return (
            not self.symbols.isdisjoint(re.findall(r"\w+", str(constants)))
            or any(isinstance(side, ast.Constant) and not re.search(r"\d", str(side.value)) for side in others)
            or (isinstance(self.parents[comparison], ast.Assert) and not is_searched_for)
        )


# By the offset of the instruction that makes the text, and the formula.
_fates: weakref.WeakKeyDictionary[CodeType, dict[tuple[int, str], Fate]] = weakref.WeakKeyDictionary()


def fate_of_text(frame: FrameType | None, formula: str) -> Fate:
    """The frame is turning this formula into text."""
    if frame is None or not is_program(frame):
        return Fate.KEPT
    symbols = frozenset(re.findall(r"[A-Za-z_]\w*", formula))
    # The symbols of data are numbered, and a loop makes a new one each time.
    known, key = _fates.setdefault(frame.f_code, {}), (frame.f_lasti, re.sub(r"\d", "", formula))
    if (fate := known.get(key)) is None:
        node, parents = _running(frame)
        fate = known[key] = Fate.KEPT if node is None else _Text(symbols, parents, frame).fate(node)
    return fate_of_text(frame.f_back, formula) if fate is Fate.RETURNED else fate
