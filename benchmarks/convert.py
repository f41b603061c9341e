"""Times the conversion of new tensors beside PyTorch's `FakeTensorMode.from_tensor`, and prints a table."""

import argparse
import gc
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv as TorchShapeEnv

import metatrace

Convert = Callable[[Any], object]


def with_grad(parameter: torch.Tensor) -> torch.Tensor:
    parameter.grad = torch.empty_like(parameter)
    return parameter


# Each makes a tensor of the given sizes that shares nothing with any other.
KINDS: dict[str, Callable[[tuple[int, ...]], torch.Tensor]] = {
    "Plain": torch.empty,
    "View, with its base": lambda sizes: torch.empty(sizes)[1:].transpose(0, 1),
    "Parameter, with its gradient": lambda sizes: with_grad(torch.nn.Parameter(torch.empty(sizes))),
    "Non-leaf": lambda sizes: torch.empty(sizes, requires_grad=True).clone(),
}


def ours(is_symbolic: bool) -> Convert:
    return metatrace.MetaConverter(metatrace.ShapeEnv() if is_symbolic else None)


def theirs(is_symbolic: bool) -> Convert:
    convert: Convert = FakeTensorMode(shape_env=TorchShapeEnv() if is_symbolic else None).from_tensor
    return convert


def microseconds_each(convert: Convert, make: Callable[[tuple[int, ...]], torch.Tensor], count: int) -> float:
    """The tensors and their fakes all stay alive while the clock runs, as a model's do."""
    tensors = [make((2 + i % 7, 9 + i % 11, 20 + i % 13)) for i in range(count)]
    gc.collect()
    gc.disable()
    start = time.process_time()
    fakes = list(map(convert, tensors))
    seconds = time.process_time() - start
    gc.enable()
    if any(isinstance(fake, metatrace.Refusal) for fake in fakes):
        raise SystemExit("a tensor was refused, so the comparison would not be fair")
    return 1e6 * seconds / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=int, default=300, help="that each new converter is given")
    parser.add_argument("--rounds", type=int, default=7, help="after one that warms both sides up")
    options = parser.parse_args()

    print("| Tensor | Sizes | PyTorch | Ours | Ratio |")
    print("|---|---|--:|--:|--:|")
    for is_symbolic in (False, True):
        for kind, make in KINDS.items():
            rounds = [
                [microseconds_each(side(is_symbolic), make, options.tensors) for side in (theirs, ours)]
                for _ in range(1 + options.rounds)
            ]
            slow, fast = map(statistics.median, zip(*rounds[1:], strict=True))
            sizes = "symbolic" if is_symbolic else "fixed"
            print(f"| {kind} | {sizes} | {slow:,.0f} µs | {fast:.1f} µs | {slow / fast:.0f} |", flush=True)


if __name__ == "__main__":
    main()
