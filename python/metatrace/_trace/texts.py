"""What becomes of the text that a program makes of a symbolic number. Only text that is just shown is the formula."""

from __future__ import annotations

import ast
import enum
import inspect
import io
import itertools
import re
import weakref
from dataclasses import dataclass, field, replace
from types import CodeType, FrameType
from typing import Any

from .._core import Author
from . import bytecode, syntax
from .locations import author_of
from .state import is_library_file
from .syntax import callee_of
from .uses import OUTPUTS, programs_own

# They take a message or a label.
_SINKS = OUTPUTS | {
    *("_assert", "_check", "_check_value", "_check_index", "_check_with", "_assert_async", "torch_compilable_check"),
    *("record_function", "range_push", "writelines", "writerow", "dump", "add_text", "display"),
    *("echo", "secho", "tqdm", "trange", "set_postfix_str", "set_description_str"),
}
# With the position of the key.
_LOOKUPS = {
    **dict.fromkeys(("get", "pop", "setdefault", "index", "open", "load", "add_module"), 0),
    **dict.fromkeys(("get_submodule", "get_parameter", "get_buffer", "register_parameter", "register_buffer"), 0),
    **dict.fromkeys(("getattr", "hasattr", "setattr", "delattr"), 1),
}
# The text gets no further than their result.
_PURE = {
    *dir(str),
    *("str", "repr", "list", "tuple", "dict", "map", "zip", "enumerate", "get", "dumps", "pformat", "dedent"),
}
_QUESTIONS = {
    *(name for name in dir(str) if name.startswith("is")),
    *("len", "startswith", "endswith", "count", "find", "rfind", "index", "rindex"),
}
_MESSAGES = ("msg", "message", "desc", "description")
_EXCEPTIONS = ("Error", "Exception", "Warning")
_TEXT_PARTS = (ast.JoinedStr, ast.BinOp)
_VIEWERS = frozenset(("logging", "pdb", "bdb", "traceback", "warnings", "tqdm", "loguru", "rich"))


class Fate(enum.IntEnum):
    SHOWN = 0
    RETURNED = 1
    # It goes where the source does not show its uses, as into an attribute.
    UNKNOWN = 2
    # It is looked up, compared or branched on.
    DECIDES = 3
    PARSED = 4


@dataclass
class _Text:
    """That of a formula with these symbols, in a function of a file."""

    symbols: frozenset[str]
    parents: syntax.Parents
    variables: dict[str, Any]
    function: ast.AST | None
    seen: set[ast.AST] = field(default_factory=set)

    def fate(self, node: ast.AST) -> Fate:
        """The node's value holds the text."""
        if node in self.seen:
            return Fate.SHOWN
        self.seen.add(node)
        parent = self.parents[node]
        # Text is true whatever its digits are.
        if isinstance(parent, ast.Expr | ast.Assert) or node is getattr(parent, "test", None):
            return Fate.SHOWN
        if isinstance(parent, ast.Raise):
            return self._in_handlers(parent)
        if isinstance(parent, ast.Attribute) and parent.attr in _QUESTIONS:
            return Fate.DECIDES
        if isinstance(parent, ast.Compare):
            return Fate.SHOWN if self._is_formula_expected(parent, node) else Fate.DECIDES
        if isinstance(parent, ast.Call) and node is not parent.func:
            return self.in_call(parent, node)
        deciding = [getattr(parent, name, None) for name in ("slice", "subject", "key")]
        if node in (*deciding, *getattr(parent, "keys", ()), *getattr(parent, "ifs", ())):
            return Fate.DECIDES
        if isinstance(parent, ast.Return | ast.Lambda):
            return Fate.RETURNED if _function_around(node, self.parents) is self.function else Fate.UNKNOWN
        targets = getattr(parent, "targets", [parent.target] if hasattr(parent, "target") else [])
        fates = list(map(self._in_target, targets))
        if isinstance(parent, ast.expr | ast.keyword) and not isinstance(parent, ast.Yield | ast.YieldFrom):
            fates.append(self.fate(parent))
        return max(fates, default=Fate.UNKNOWN)

    def in_call(self, call: ast.Call, argument: ast.AST | None) -> Fate:
        """Without an argument, the call itself makes the text."""
        name, function = callee_of(call), programs_own(call, self.variables)
        if self._is_sink(call, argument) and (not function or is_library_file(function.__code__.co_filename)):
            return Fate.SHOWN
        if name in ("int", "float", "eval"):
            return Fate.PARSED
        if function and argument:
            inside = self._in_function(function, call, argument)
            return self.fate(call) if inside is Fate.RETURNED else inside
        if name in _QUESTIONS or argument in call.args[_LOOKUPS.get(name, len(call.args)) :][:1]:
            return Fate.DECIDES
        if name in (*bytecode.FILLERS, "insert") and isinstance(call.func, ast.Attribute):
            return self._in_container(call.func.value)
        return self.fate(call) if name in _PURE or name.endswith(_EXCEPTIONS) else Fate.UNKNOWN

    def _in_function(self, function: Any, call: ast.Call, argument: ast.AST) -> Fate:
        """Any parameter that a positional argument may be is followed, since the function may be a method."""
        code = function.__code__
        parents = syntax.parents_in(code, function.__globals__)
        found = [node for node in parents if isinstance(node, syntax.FUNCTIONS) and node.lineno == code.co_firstlineno]
        if len(found) != 1 or code.co_flags & inspect.CO_GENERATOR:
            return Fate.UNKNOWN
        listed = found[0].args
        if isinstance(argument, ast.keyword):
            names = [name for name in code.co_varnames if name == argument.arg] or list(code.co_varnames)
        elif any(isinstance(each, ast.Starred) for each in call.args):
            names = list(code.co_varnames)
        else:
            start = call.args.index(argument)  # type: ignore[arg-type]
            positional = [each.arg for each in (*listed.posonlyargs, *listed.args, listed.vararg) if each]
            names = positional[start : start + 1 + isinstance(call.func, ast.Attribute)] or positional[-1:]
        inner = replace(self, parents=parents, variables=function.__globals__, function=found[0])
        reads = [read for name in names for read in syntax.mentions(name, found[0], ast.Load)]
        # Where it has been followed before, it may have been returned.
        return max((Fate.RETURNED, *map(inner.fate, reads)))

    def _in_target(self, target: ast.AST) -> Fate:
        if isinstance(target, ast.Tuple | ast.List):
            return max(map(self._in_target, target.elts), default=Fate.SHOWN)
        if isinstance(target, ast.Subscript):
            return self._in_container(target.value)
        if not isinstance(target, ast.Name):
            return Fate.UNKNOWN
        scope = syntax.scope_of(target.id, target, self.parents)
        is_in_class = isinstance(self.parents.get(self.parents[target]), ast.ClassDef)
        if is_in_class or (isinstance(scope, ast.Module) and self.variables.get("__name__") != "__main__"):
            return Fate.UNKNOWN
        return max(map(self.fate, syntax.mentions(target.id, scope, ast.Load)), default=Fate.SHOWN)

    def _in_container(self, container: ast.AST) -> Fate:
        """Only one that its variable was given new has no other name."""
        if not isinstance(container, ast.Name):
            return Fate.UNKNOWN
        stores = syntax.mentions(container.id, syntax.scope_of(container.id, container, self.parents), ast.Store)
        is_new = stores and all(_is_new(self._assigned_to(store)) for store in stores)
        return self._in_target(container) if is_new else Fate.UNKNOWN

    def _assigned_to(self, target: ast.AST) -> ast.AST | None:
        if isinstance(parent := self.parents[target], ast.Tuple):
            whole = self._assigned_to(parent)
            return dict(zip(parent.elts, getattr(whole, "elts", ()), strict=False)).get(target)  # type: ignore[call-overload, no-any-return]
        return getattr(parent, "value", None) if len(getattr(parent, "targets", [target])) == 1 else None

    def _is_formula_expected(self, comparison: ast.Compare, node: ast.AST) -> bool:
        """The other side has one of its symbols, or is a constant with no digit. A search for the text is a lookup."""
        if node is comparison.left and isinstance(comparison.ops[0], ast.In | ast.NotIn):
            return False
        others = [side for side in (comparison.left, *comparison.comparators) if side is not node]
        return any(self.symbols & _words_in(side) for side in others) or any(
            isinstance(side, ast.Constant) and not re.search(r"\d", str(side.value)) for side in others
        )

    def _in_handlers(self, node: ast.Raise) -> Fate:
        tries = (each for each in syntax.around(node, self.parents) if isinstance(each, ast.Try))
        handlers = [handler for each in tries for handler in each.handlers]
        reads = [read for each in handlers for read in syntax.mentions(each.name or "", each, ast.Load)]
        return max(map(self.fate, reads), default=Fate.SHOWN)

    def _is_sink(self, call: ast.Call, argument: ast.AST | None) -> bool:
        """What is written to a `StringIO` is read again. `log` may also be a logarithm."""
        name, files = callee_of(call), [getattr(call.func, "value", call), *(each.value for each in call.keywords)]
        if any(isinstance(syntax.named(file, self.variables), io.StringIO) for file in files):
            return False
        if name == "log":
            return isinstance(self.parents[call], ast.Expr | ast.Lambda)
        return name in _SINKS or name.startswith("print") or getattr(argument, "arg", "") in _MESSAGES


def _words_in(node: ast.AST) -> set[str]:
    return {*re.findall(r"\w+", str([each.value for each in ast.walk(node) if isinstance(each, ast.Constant)]))}


def _is_new(value: ast.AST | None) -> bool:
    is_display = isinstance(value, ast.List | ast.Dict | ast.Set | ast.ListComp)
    return is_display or callee_of(value) in ("list", "dict", "set")


def _function_around(node: ast.AST, parents: syntax.Parents) -> ast.AST | None:
    return next((each for each in syntax.around(node, parents) if isinstance(each, syntax.FUNCTIONS)), None)


def _fate_in(frame: FrameType, symbols: frozenset[str], is_result: bool) -> Fate:
    node, parents = syntax.running(frame)
    if node is None:
        return Fate[bytecode.use_of_text(frame.f_code, frame.f_lasti, symbols).upper()]
    variables = syntax.variables_in(frame)
    # A name in the text's own constants is a label, as in `f"n={n}" == "n=7"`.
    whole = [node, *itertools.takewhile(lambda each: isinstance(each, _TEXT_PARTS), syntax.around(node, parents))][-1]
    text = _Text(symbols - _words_in(whole), parents, variables, _function_around(node, parents))
    if isinstance(node, ast.Call) and not (is_result and programs_own(node, variables)):
        return text.in_call(node, None)
    return text.fate(node)


# By the offset of the instruction that makes the text, and the formula.
_fates: weakref.WeakKeyDictionary[CodeType, dict[tuple[int, str], Fate]] = weakref.WeakKeyDictionary()


def fate_of(frame: FrameType | None, formula: str, is_result: bool = False) -> Fate:
    """The frame is turning this formula into text, or gets the text as a call's result."""
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] not in _VIEWERS:
        if author_of(frame.f_code.co_filename) is not Author.STANDARD:
            break
        frame = frame.f_back
    else:
        return Fate.SHOWN
    if author_of(frame.f_code.co_filename) is not Author.PROGRAM:
        return Fate.SHOWN
    # The symbols of data are numbered, and a loop makes a new one each time.
    known, key = _fates.setdefault(frame.f_code, {}), (frame.f_lasti, re.sub(r"\d", "", formula))
    if (fate := known.get(key)) is None:
        fate = known[key] = _fate_in(frame, frozenset(re.findall(r"[A-Za-z_]\w*", formula)), is_result)
    return fate_of(frame.f_back, formula, is_result=True) if fate is Fate.RETURNED else fate
