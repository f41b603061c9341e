"""Graphs of programs that PyTorch has already traced. PyTorch is imported when the first one is read."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

from ._core import Error, Target
from ._graph import Graph, running_target


def from_torch(program: Any, *, gpu: str | None = None, torch: str | None = None) -> Graph:
    """Infers every value of a `torch.export.ExportedProgram` or a `torch.fx.GraphModule`. No weight is read or copied.

    `gpu` and `torch` name the target, by default an H100 and the running PyTorch.
    Raises Unsupported for a program that cannot be read, and ShapeError if it would fail at every size.
    """
    return _read(program, running_target(gpu, torch))


def _read(program: Any, target: Target) -> Graph:
    import torch

    from ._fx.exported import read_exported
    from ._fx.module import read_module

    if isinstance(program, torch.export.ExportedProgram):
        return read_exported(program, target)
    if isinstance(program, torch.fx.Graph) and program.owning_module is not None:
        program = program.owning_module
    if not isinstance(program, torch.fx.GraphModule):
        raise TypeError(
            f"from_torch takes an ExportedProgram or a GraphModule, not {type(program).__name__}: "
            "use trace for a module or a function, and load for a file"
        )
    return read_module(program, target)


@dataclass(frozen=True, slots=True)
class Region:
    """A stretch of a program that `torch.compile` captured. It has a graph, or else the reason why not."""

    source: str
    graph: Graph | None
    reason: str | None = None


class CompileBackend:
    """A backend for `torch.compile` that infers each region, adds it to `regions`, and runs it eagerly.

    A region that cannot be inferred runs all the same, and its reason is also logged as a warning.
    """

    def __init__(self) -> None:
        self.regions: list[Region] = []

    @property
    def graphs(self) -> tuple[Graph, ...]:
        """Those of the regions that have one."""
        return tuple(region.graph for region in self.regions if region.graph is not None)

    def __call__(self, module: Any, example_inputs: Any, **settings: Any) -> Any:
        """`settings` are the `mode` and `options` of `torch.compile`, which mean nothing to an eager run."""
        from ._fx.locations import first_source

        source = first_source(module)
        try:
            self.regions.append(Region(source, from_torch(module)))
        except Exception as error:
            reason = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            self.regions.append(Region(source, None, reason))
            logging.getLogger("metatrace").warning("the region at %s has no graph: %s", source, reason)
        return module.forward

    def __repr__(self) -> str:
        return f"<CompileBackend with {len(self.regions)} regions, {len(self.graphs)} inferred>"
