"""Tracing live PyTorch programs. PyTorch is imported when the first trace starts.

The program runs on proxies: tensors without storage whose sizes are our formulas. Each call passes three stages.

1. `functions` sees it as it is written in Python. It swaps real tensors for proxies, and answers what is no operator.
2. `hook` sees it in the dispatcher, above autograd. It applies CUDA's autocast, and keeps composite operators whole.
3. `session` sees it below autograd, records a node, and wraps the results.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._graph import Graph, running_target


def is_trace(mode: object) -> bool:
    """Whether a dispatch mode is that of a running `trace`."""
    from .session import Session

    return isinstance(mode, Session)


def trace(
    module: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    device: Any = None,
    gpu: str | None = None,
    torch: str | None = None,
) -> Graph:
    """Calls a PyTorch module or function on tensors without data, and returns the graph of what it did.

    `dynamic_shapes` is shaped as for `torch.export`, and takes plain names too: `({0: "batch", 1: "seq"},)`. Other
    sizes are fixed. With `device`, the weights and the arguments count as if they had been moved there, whether or not
    this machine has such a device. The module, its optimizer and the arguments are left as they were. `gpu` and
    `torch` name the target, by default an H100 and the running PyTorch.

    Raises Unsupported, naming the line, if the program branches on tensor data, ShapeError if it would fail at the
    example's sizes, and InputError if `dynamic_shapes` does not fit the arguments.
    """
    from .run import run

    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple of arguments, as in (x,), not {type(args).__name__}")
    return run(module, tuple(args), dict(kwargs or {}), dynamic_shapes, device, running_target(gpu, torch))
