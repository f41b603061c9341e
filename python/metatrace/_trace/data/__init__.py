"""The program's questions about tensor data.

1. What follows from sizes and constants is proved (`prover`), and leaves at most a guard on sizes.
2. What follows from the example's integers and booleans is computed (`examples`), and leaves a data guard.
3. A check that only raises or warns passes (`checks`), and a float is finite. Both are listed as assumptions.
4. Around a whole script, its own bookkeeping gets a stand-in for each number (`stand_ins`), which is listed too.
5. Anything else is refused, unless the user has given the answer.
"""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..._core import Formula, History, InputError, Recorder, Slot, SymBool, SymFloat, SymNode
from .. import files, private, uses
from ..inputs import Inputs
from ..locations import Locations, source_line
from ..remarks import Remarks
from . import checks, stand_ins
from .calls import data_symbols, read_call
from .elements import RULES
from .examples import Examples, NoExampleError, Plan
from .extremes import extremes_behind
from .prover import Prover

Branches = Mapping[str, Any]
_ITEMS = ("item", "_local_scalar_dense")
_FINITE = "the floats that are tested here are finite"


def _answers_by_line(branches: Branches) -> dict[str, list[Any]]:
    if not isinstance(branches, Mapping):
        raise TypeError('branches must map lines to answers, as in {"model.py:88": True}')
    answers = {}
    for line, given in branches.items():
        listed = list(given) if isinstance(given, Sequence) else [given]
        if not (isinstance(line, str) and (match := re.fullmatch(r"\s*(.+?)\s*:\s*(\d+)\s*", line))):
            raise InputError(f"branches names {line!r}, which is no line such as 'model.py:88'")
        if not listed or not all(isinstance(answer, int | float) for answer in listed):
            raise InputError(
                f"branches gives {given!r} for {line}, which takes True, False, a number or a list of them"
            )
        answers[f"/{match[1].removeprefix('./').lstrip('/')}:{int(match[2])}"] = listed
    return answers


class Questions:
    def __init__(
        self, recorder: Recorder, inputs: Inputs, remarks: Remarks, locations: Locations, branches: Branches
    ) -> None:
        self.is_of_script = False
        self._locations = locations
        self._history = History(recorder)
        self._inputs = inputs
        self._remarks = remarks
        self._examples = Examples(self._history, inputs.sources)
        self._extremes = functools.partial(extremes_behind, self._history, inputs.sources)
        self._given = _answers_by_line(branches)
        self._constants: dict[int, tuple[Any, bool]] = {}

    def proved(self, op: private.Operator, args: Sequence[Any]) -> Any:
        """The result of `item` or `equal`, if it follows from sizes and constants. Otherwise None."""
        values = [self._inputs.proxy(arg)._value for arg in args if isinstance(arg, torch.Tensor)]
        indices = [value.id for value in values]
        if op is torch.ops.aten.allclose.default or min(indices) < 0 or (len(values) == 1 and values[0].has_elements):
            return None
        prover = Prover(self._history, RULES, self._constants, self._extremes, {})
        answer = prover.item(*indices) if len(values) == 1 else prover.equal(*indices)
        if answer is None:
            return self._constant(Slot(indices[0])) if len(values) == 1 else None
        if prover.trusts_floats:
            self._remarks.assume(_FINITE)
        return self._history.adopt(str(answer), isinstance(answer, SymBool)) if isinstance(answer, Formula) else answer

    def _constant(self, tensor: Slot) -> Any:
        """Such as an element of `linspace(0, 1, 12)`."""
        try:
            plan = self._examples.plan(tensor, is_constant=True)
            data = self._examples.value(tensor, plan)
        except NoExampleError:
            return None
        with private.dispatch_off():
            return data.item() if data.numel() == 1 else None

    def size_examples(self) -> dict[str, int]:
        return self._history.examples()

    def as_size(self, size: Any) -> Any:
        """A number or a formula of the graph, as the program would hold it."""
        return self._history.adopt(str(size), False) if isinstance(size, Formula) else size

    def has_example(self, tensor: torch.Tensor) -> bool:
        try:
            index = self._inputs.proxy(tensor)._value.id
            return index >= 0 and bool(self._examples.plan(Slot(index)))
        except NoExampleError:
            return False

    def has_example_of(self, number: Any) -> bool:
        """Whether it is a symbolic integer that the example gives."""
        if not isinstance(number, torch.SymInt):
            return False
        try:
            formula = number.node.formula
            self._examples.value(formula, self._examples.plan(formula, draws_one=self.takes_stand_ins))
        except NoExampleError:
            return False
        return True

    def data_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """The example's elements, which a guard then stands for."""
        if not self.has_example(tensor):
            return None
        try:
            plan = self._examples.plan(slot := Slot(self._inputs.proxy(tensor)._value.id))
            data: torch.Tensor = self._examples.value(slot, plan)
        except NoExampleError:
            return None
        for size in tensor.shape:
            operator.index(size)
        self._guard(plan, "the elements are")
        return data

    def settle(self, node: SymNode, what: str) -> tuple[Any, str | None]:
        """The plain value of a formula that depends on data, and the reason for a guard that says so."""
        value, reason = self._answer(formula := node.formula, what)
        # No value of a graph stands for a float symbol, so a guard on one could not be checked.
        symbols = formula.env.symbols
        return value, None if any(
            symbols[name].value is None for name, *_ in self._history.symbols_in(formula)
        ) else reason

    def _answer(self, formula: Any, what: str) -> tuple[Any, str | None]:
        kind = bool if isinstance(formula, SymBool) else float if isinstance(formula, SymFloat) else int
        line = "/" + source_line()
        if answers := next((answers for key, answers in self._given.items() if line.endswith(key)), None):
            value = kind(answers.pop(0) if len(answers) > 1 else answers[0])
            return value, self._remarks.assume(f"the value is {value}, as given in branches")
        passing = checks.passing_way() if kind is bool else None
        try:
            plan = self._examples.plan(formula, draws_one=self.takes_stand_ins)
            value = self._examples.value(formula, plan)
        except NoExampleError as error:
            cause = str(error)
        else:
            if value is not passing:
                return value, self._guard_on_sizes(formula, plan) or self._guard(plan, f"the value is {value},")
        if passing is not None:
            return passing, self._remarks.assume("the check passes")
        return self._stand_in(formula) or self._without_example(formula, kind) or self._refuse(formula, what, cause)

    def _without_example(self, formula: Any, kind: type) -> tuple[Any, str | None] | None:
        callee = uses.callee()
        makers = [maker for _, _, maker, _ in data_symbols(self._history, formula) if maker is not None]
        behind = [read_call(self._history, maker) for maker in makers]
        extremes = self._extremes([call.args["self"].index for call in behind if call.name in _ITEMS])
        is_finite = all(map(math.isfinite, extremes))
        if kind is float and callee in ("isnan", "isinf", "isfinite") and is_finite:
            self._remarks.assume(_FINITE)
            return 0.0, None
        if kind is float and uses.is_only_shown():
            return math.nan, None
        if kind is bool and is_finite and (truth := _truth_if_finite(str(formula))) is not None:
            self._remarks.assume(_FINITE)
            return truth, None
        sides = str(formula).split(" < ")
        if kind is bool and callee in ("max", "min") and len(sides) == 2:
            # The result then still depends on data, so no later branch can take it for a constant.
            names = {name for name, *_ in self._history.symbols_in(formula)}
            truth = not names.isdisjoint(re.findall(r"\w+", sides[callee == "max"]))
            return truth, self._remarks.assume(f"{callee} picks the number that comes from data")
        return None

    @property
    def takes_stand_ins(self) -> bool:
        """Not inside a model, where the data picks what is computed, and so what is allocated."""
        return self.is_of_script and not self._locations.is_in_model and not self._locations.is_in_backward

    def stand_in_for(self, tensor: torch.Tensor) -> torch.Tensor:
        """A real tensor."""
        self._assume_stand_ins()
        return stand_ins.filled([operator.index(size) for size in tensor.shape], tensor.dtype)

    def _stand_in(self, formula: Any) -> tuple[Any, str | None] | None:
        if not self.takes_stand_ins or (value := stand_ins.value_of(self._history, formula)) is None:
            return None
        return value, self._assume_stand_ins()

    def _assume_stand_ins(self) -> str:
        files.take_back_new_files()
        return self._remarks.assume(stand_ins.ASSUMPTION)

    def _guard_on_sizes(self, formula: Any, plan: Plan) -> str | None:
        """What follows from a mask of all ones or from positions may change with their sizes, as their sum does."""
        ramps = {index: ramp for index, source in plan.sources.items() if source.name and (ramp := source.ramp)}
        names = sorted({plan.sources[index].described() for index in ramps})
        if not ramps or isinstance(formula, SymFloat):
            return None
        prover, text, has_sizes = Prover(self._history, RULES, {}, self._extremes, ramps), str(formula), False
        for name, _, maker, _ in data_symbols(self._history, formula):
            call = plan.calls[maker]
            if call.name not in _ITEMS or (number := prover.item(call.args["self"].index, maker)) is None:
                return None
            has_sizes |= isinstance(number, Formula)
            text = re.sub(rf"\b{name}\b", f"({prover.integer(number)})", text)
        if not has_sizes:
            return None
        (bool if isinstance(formula, SymBool) else int)(self._history.adopt(text, isinstance(formula, SymBool)))
        return self._remarks.data_guard(f"the data goes on as the example's {' and '.join(names)}")

    def _guard(self, plan: Plan, claim: str) -> str:
        """Data cannot vary by itself with a size that it does not have, so such a size is fixed."""
        draws = [call.results[0] for call in plan.calls.values() if call.is_random]
        own = {
            symbol[0]
            for index in (*plan.sources, *draws)
            for size in self._history.result(index).sizes
            if isinstance(size, Formula)
            for symbol in self._history.symbols_in(size)
        }
        for name in sorted(plan.sizes - own):
            operator.index(self._history.adopt(name, False))
        names = sorted({source.described().removeprefix("a ") for source in plan.sources.values() if source.name})
        names += ["draw of random numbers" if plan.draws_one else "draw of random integers"] if draws else []
        if not names:
            return f"{source_line()}: it follows from the sizes"
        return self._remarks.data_guard(f"{claim} as for the example's {' and '.join(names)}")

    def _refuse(self, formula: Formula, what: str, cause: str) -> Any:
        lines = [f"the program {what} tensor data, which a trace does not have: {formula}"]
        lines += [f"{name} is {meaning}" for name, _, _, meaning in data_symbols(self._history, formula)]
        lines.append(f"it is computed from {cause}")
        example = True if isinstance(formula, SymBool) else 1
        line = source_line().rpartition("/")[2]
        option = f"--branch {line}={example}" if self.is_of_script else f'branches={{"{line}": {example}}}'
        lines.append(f"to give the value, pass {option}")
        self._remarks.refuse("\n  note: ".join(lines))


def _truth_if_finite(condition: str) -> bool | None:
    """For a float that is compared with infinity, or with itself."""
    parts = re.fullmatch(r"(not \()?(.+?) (==|!=|<=|<) (.+?)(?(1)\))", condition)
    if not parts or re.search(r" (and|or|if) ", condition):
        return None
    ends = {"1e999": math.inf, "-1e999": -math.inf}
    if parts[2] != parts[4] and not ends.keys() & {parts[2], parts[4]}:
        return None
    compare = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}[parts[3]]
    return bool(compare(ends.get(parts[2], 0), ends.get(parts[4], 0))) != bool(parts[1])
