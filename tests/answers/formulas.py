"""Graphs with a symbolic number of rows, and their formulas at given sizes."""

import torch
from programs import Function
from torch.export import Dim

import metatrace


def at(formula, **sizes):
    return formula if isinstance(formula, int) else formula.evaluate(**sizes)


def exported(module, *sizes):
    """A module or a function of one tensor, whose first size is `n`."""
    module = module if isinstance(module, torch.nn.Module) else Function(module)
    program = torch.export.export(module, (torch.randn(sizes),), dynamic_shapes=({0: Dim.DYNAMIC},))
    return metatrace.from_torch(program).with_inputs({"x": ("n", *sizes[1:])})
