"""PyTorch's symbolic sizes, and the example values that hold them, as our formulas and records."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch.utils._sympy.printers import PythonPrinter

from .._core import Error, GraphBuilder, Unsupported, enforced_minimum

SYMBOLIC = (torch.SymInt, torch.SymBool, torch.SymFloat)
NUMBERS = (*SYMBOLIC, int, float)


def sizes_of(value: Any) -> Iterator[tuple[str, str, Any]]:
    """The integers that describe an input: how a sentence names each, how PyTorch's guards do, and its value."""
    if isinstance(value, NUMBERS):
        yield "the input {}", "", value
    elif isinstance(value, torch.Tensor) and is_strided(value):
        for dim, size in enumerate(value.shape):
            yield f"dimension {dim} of {{}}", f".size()[{dim}]", size
        for dim, stride in enumerate(value.stride()):
            yield f"stride {dim} of {{}}", f".stride()[{dim}]", stride
        yield "the offset of {}", ".storage_offset()", value.storage_offset()


def is_strided(tensor: torch.Tensor) -> bool:
    return bool(tensor.layout == torch.strided and not tensor.is_nested)


def integer(bound: Any) -> int | None:
    """None for what is infinite or absent."""
    return int(bound) if getattr(bound, "is_Integer", False) and abs(bound) < 2**63 - 2 else None


class Sizes:
    """Declares PyTorch's symbols in a builder, under the same names, and translates what is made of them.

    PyTorch reasons as if no size were 0 or 1, so most of its `ranges` start at 2. Only Dynamo holds a program to that.
    """

    def __init__(self, builder: GraphBuilder, ranges: Mapping[Any, Any], *, excludes_one: bool = False) -> None:
        self._builder, self._ranges, self._excludes_one = builder, ranges, excludes_one
        self._symbols: dict[str, Any] = {}
        self._formulas: dict[Any, Any] = {}
        self._records: dict[tuple[Any, ...], int] = {}
        self._printer = PythonPrinter()

    def declare_inputs(self, inputs: Mapping[str, Any]) -> None:
        """Every symbol that these values do not hold depends on data."""
        sizes = [
            (phrase.format(name), size.node)
            for name, value in inputs.items()
            for phrase, _, size in sizes_of(value)
            if isinstance(size, torch.SymInt)
        ]
        # A symbol is best explained by a dimension that is nothing but it.
        for meaning, node in sorted(sizes, key=lambda size: (not size[1].expr.is_Symbol, "dimension" not in size[0])):
            for symbol in sorted(node.expr.free_symbols, key=str):
                if symbol.name in self._symbols:
                    continue
                lower, upper = self._range(symbol)
                self._symbols[symbol.name] = self._builder.declare(
                    symbol.name,
                    lower if lower is None or self._excludes_one else enforced_minimum(lower),
                    upper,
                    integer(node.shape_env.backed_var_to_val.get(symbol)),
                    meaning if node.expr.is_Symbol else f"in {meaning}, which is {node.expr}",
                )

    def are_declared(self, expression: Any) -> bool:
        return all(symbol.name in self._symbols for symbol in expression.free_symbols)

    def require(self, guard: Any) -> None:
        """Adds a sympy condition on the inputs' symbols."""
        self.require_text(self._printer.doprint(guard), self._symbol)

    def require_text(self, guard: str, resolve: Callable[[str], Any]) -> None:
        """Adds a condition in Python's syntax, which is parsed and never run."""
        try:
            self._builder.require(self._builder.parse(guard, resolve), f"PyTorch's guard {guard}")
        except Error as error:
            self._builder.warn(f"PyTorch's guard {guard} is not checked: {error}")

    def formula(self, value: Any) -> Any:
        """A plain number stays as it is. Raises Error if we have no such formula."""
        if not isinstance(value, SYMBOLIC):
            return value
        expression = value.node.expr
        if expression not in self._formulas:
            for symbol in sorted(expression.free_symbols, key=str):
                self._declare_unbacked(symbol)
            self._formulas[expression] = self._builder.parse(self._printer.doprint(expression), self._symbol)
        return self._formulas[expression]

    def record(self, value: Any, *, may_be_mapped: bool = False) -> int:
        """The index of the record of a tensor or a number. Raises Error if there can be none.

        A tensor that `vmap` maps has the record of one example, as in a `.pt2` file.
        """
        if isinstance(value, NUMBERS):
            return self._builder.record_scalar(self.formula(value))
        if not isinstance(value, torch.Tensor):
            raise Unsupported(f"it is a {type(value).__name__}, which is no tensor or number")
        whole = value
        while may_be_mapped and torch._C._functorch.is_batchedtensor(whole):
            whole = torch._C._functorch.get_unwrapped(whole)
        if torch._C._functorch.is_functorch_wrapped_tensor(whole):
            raise Unsupported("it is inside a transform such as vmap")
        if not is_strided(value):
            raise Unsupported(f"it is {'nested' if value.is_nested else value.layout}, and not a strided tensor")
        layout = [*value.shape, *value.stride(), value.storage_offset()]
        kind = value.dtype, value.device
        flags = value.is_conj(), value.is_neg(), value.requires_grad
        key = *kind, *flags, *(size if isinstance(size, int) else size.node.expr for size in layout)
        if key not in self._records:
            *dims, offset = (self._integer(size) for size in layout)
            rank = value.dim()
            self._records[key] = self._builder.record_tensor(*kind, dims[:rank], dims[rank:], offset, *flags)
        return self._records[key]

    def _integer(self, size: Any) -> Any:
        formula = self.formula(size)
        if not hasattr(formula, "__index__"):
            raise Unsupported(f"its size {size} is no formula of integers")
        return formula

    def _range(self, symbol: Any) -> tuple[int | None, int | None]:
        if symbol in self._ranges:
            return integer(self._ranges[symbol].lower), integer(self._ranges[symbol].upper)
        return 1 if symbol.is_positive else 0 if symbol.is_nonnegative else None, None

    def _declare_unbacked(self, symbol: Any) -> None:
        if symbol.is_integer and symbol.name not in self._symbols:
            self._symbols[symbol.name] = self._builder.declare_unbacked(symbol.name, *self._range(symbol))

    def _symbol(self, name: str) -> Any:
        if name not in self._symbols:
            raise Unsupported(f"{name} has no formula")
        return self._symbols[name]
