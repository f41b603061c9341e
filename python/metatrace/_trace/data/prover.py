"""A tensor's elements as a formula of their index, for tensors that are made of sizes and constants.

`arange(n) + 2` is `i + 2`, so its maximum is `n + 1` at every size. A branch on that needs no example, and leaves at
most a guard on sizes. Of any other float it is only taken that it is finite.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..._core import Error, Formula, History, ShapeEnv, Slot, SymBool, SymFloat, SymInt
from .calls import Call, read_call

Index = Sequence[Any]
# A number that all the elements have, or a function from an index to one.
Elements = Any
Rule = Callable[["Prover", Call], Elements]

# Stands for infinity, which is only ever compared and selected.
INFINITY = 2**60
_MOST_CASES = 8
# The rules of these operators give their second result, and the others their first.
_SECOND_RESULTS = ("_pack_padded_sequence",)


class UnknownError(Exception):
    pass


def element_at(elements: Elements, index: Index) -> Any:
    return elements(index) if callable(elements) else elements


def is_float(dtype: str) -> bool:
    return "float" in dtype


class Prover:
    """For one question.

    `constants` lasts between them, and has each uniform tensor's number and `trusts_floats`. `extremes` gives the
    infinities and the like that may be in a tensor. `ramps` has the first element and the step of the known inputs.
    """

    def __init__(
        self,
        history: History,
        rules: Mapping[str, Rule],
        constants: dict[int, tuple[Any, bool]],
        extremes: Callable[[list[int]], set[float]],
        ramps: Mapping[int, tuple[int, int]],
    ) -> None:
        self.history = history
        # Whether the answer takes floats to be finite.
        self.trusts_floats = False
        self._rules, self._constants, self._extremes, self._ramps = rules, constants, extremes, ramps
        self._found: dict[int, Elements] = {}
        # The conditions that selections hang on, by their text.
        self._cases: dict[str, SymBool] = {}
        self._count = itertools.count()

    @functools.cached_property
    def env(self) -> ShapeEnv:
        """A copy, which gets the symbols of indices."""
        return self.history.fork()

    def item(self, index: int, position: float = math.inf) -> Any:
        """The one element of a tensor: a number, a formula of `env`, or None if it is not known."""
        tensor = self.history.result(index)
        try:
            if type(tensor.numel) is not int or tensor.numel != 1:
                return None
            number = element_at(self.read(index, position), [0] * len(tensor.sizes))
            if tensor.dtype == "bool":
                truth = self.truth(number)
                return True if self.holds(truth) else False if self.holds(negated(truth)) else truth
            if not is_float(tensor.dtype):
                return self.env.simplify(number) if isinstance(number, SymInt) else number
            return float(number) if type(number) is int and abs(number) < INFINITY else None
        except (UnknownError, Error, RecursionError):
            return None

    def equal(self, first: int, second: int) -> Any:
        """`torch.equal`, likewise."""
        try:
            a, b = self.read(first, math.inf), self.read(second, math.inf)
            sizes, others = self.sizes(first), self.sizes(second)
            if len(sizes) != len(others) or any(
                self.truth(x == y) is not True for x, y in zip(sizes, others, strict=True)
            ):
                return None
            return self.truth(self.every(lambda index: element_at(a, index) == element_at(b, index), sizes))
        except (UnknownError, Error, RecursionError):
            return None

    def read(self, index: int, position: float) -> Elements:
        """A tensor as the call with that number reads it."""
        maker = self.history.maker(index)
        if maker is None:
            if index not in self._ramps or any(writer < position for writer in self.history.writers(index)):
                raise UnknownError
            first, step = self._ramps[index]
            return (lambda at: first + at[-1]) if step else first
        for writer in self.history.writers(index):
            if maker < writer < position:
                call = read_call(self.history, writer)
                # It writes to `found_inf` only if a gradient is not finite.
                if call.name != "_amp_foreach_non_finite_check_and_unscale_" or call.args["found_inf"].index != index:
                    raise UnknownError
                self.trusts_floats = True
        if index in self._constants:
            self.trusts_floats |= self._constants[index][1]
            return self._constants[index][0]
        if index not in self._found:
            call = read_call(self.history, maker)
            rule = self._rules.get(call.name.strip("_"))
            if (
                rule is None
                or not call.args
                or call.results[call.name in _SECOND_RESULTS] != index
                or "out" in call.args
            ):
                raise UnknownError
            found = self._found[index] = rule(self, call)
            if isinstance(found, int):
                self._constants[index] = found, self.trusts_floats
        return self._found[index]

    # For the rules.

    def if_finite(self, index: int, test: Callable[[float], bool]) -> bool:
        """A test of a tensor's elements that only infinities or NaN would change."""
        if any(test(number) != test(0.0) for number in self._extremes([index])):
            raise UnknownError
        self.trusts_floats = True
        return test(0.0)

    def number(self, arg: Any) -> Any:
        """Floats must be exact in every dtype."""
        if isinstance(arg, SymFloat) or not isinstance(arg, int | float | Formula):
            raise UnknownError
        if isinstance(arg, Formula):
            return self.history.imported(self.env, arg)
        if isinstance(arg, int) and abs(arg) >= INFINITY:
            raise UnknownError
        if isinstance(arg, float) and not (math.isinf(arg) or (arg.is_integer() and abs(arg) <= 256)):
            raise UnknownError
        return arg if isinstance(arg, int) else int(max(-INFINITY, min(arg, INFINITY)))

    def sizes(self, index: int) -> list[Any]:
        return [self.number(size) for size in self.history.result(index).sizes]

    def dtype(self, index: int) -> str:
        return self.history.result(index).dtype  # type: ignore[no-any-return]

    def operand(self, call: Call, arg: Any) -> Elements:
        """Broadcast to the call's result."""
        if not isinstance(arg, Slot):
            return self.number(arg)
        elements = self.read(arg.index, call.number)
        if not callable(elements):
            return elements
        sizes, whole = self.sizes(arg.index), self.sizes(call.results[0])
        dims = range(-len(sizes), 0)
        is_whole = [self.truth(sizes[dim] == whole[dim]) is True for dim in dims]
        return lambda index: elements(
            [index[dim] if is_whole[dim] else self.select(sizes[dim] == 1, 0, index[dim]) for dim in dims]
        )

    def truth(self, value: Any) -> Any:
        condition = value if isinstance(value, bool | SymBool) else value != 0
        proved = condition if isinstance(condition, bool) else self.env.prove(condition)
        return condition if proved is None else proved

    def holds(self, claim: Any, premise: Any = True) -> bool:
        """It also tries both cases of each selection, which the environment does not do by itself."""
        if isinstance(claim := self.truth(claim), bool):
            return claim or premise is False
        if isinstance(premise, bool):
            ways = [[case, ~case] for case in list(self._cases.values())[-_MOST_CASES:]] if premise else [[]]
        else:
            ways = [
                [premise],
                *([premise & case, premise & ~case] for case in list(self._cases.values())[-_MOST_CASES:]),
            ]
        return any(all(self.history.proves_given(self.env, case, claim) for case in way) for way in ways)

    def select(self, condition: Any, a: Any, b: Any) -> Any:
        if isinstance(condition := self.truth(condition), bool):
            return a if condition else b
        self._cases[str(condition)] = condition
        return self.env.parse(f"({a}) if ({condition}) else ({b})")

    def integer(self, value: Any) -> Any:
        return self.select(value, 1, 0) if isinstance(value, bool | SymBool) else value

    def any_index(self, size: Any) -> Any:
        if self.truth(size >= 1) is not True:
            raise UnknownError
        if self.truth(size == 1) is True:
            return 0
        symbol = self.env.new_symbol(f"index_{next(self._count)}_", min=0)
        self.env.assume(symbol < size)
        return symbol

    @staticmethod
    def corners(sizes: Sequence[Any]) -> list[Index]:
        return list(itertools.product(*([0] if type(size) is int and size == 1 else [0, size - 1] for size in sizes)))

    def extreme(self, elements: Callable[[Index], Any], sizes: Sequence[Any], sign: int) -> Any:
        """The greatest element, or with a sign of -1 the least, if it is proved to be at a corner."""
        found = (sign * self.integer(elements(corner)) for corner in self.corners(sizes))
        best = functools.reduce(lambda a, b: self.env.parse(f"max({a}, {b})"), found)
        if not self.holds(sign * self.integer(elements([*map(self.any_index, sizes)])) <= best):
            raise UnknownError
        return sign * best

    def every(self, elements: Callable[[Index], Any], sizes: Sequence[Any]) -> Any:
        anywhere = self.truth(elements([*map(self.any_index, sizes)]))
        if isinstance(anywhere, bool):
            return anywhere
        at_corners = self.truth(functools.reduce(operator.and_, map(self.truth, map(elements, self.corners(sizes)))))
        if not self.holds(anywhere, at_corners):
            raise UnknownError
        return at_corners

    def uniform(self, elements: Callable[[Index], Any], sizes: Sequence[Any]) -> Any:
        first = self.integer(elements([0] * len(sizes)))
        if not self.holds(self.integer(elements([*map(self.any_index, sizes)])) == first):
            raise UnknownError
        return first


def negated(condition: Any) -> Any:
    return not condition if isinstance(condition, bool) else ~condition
