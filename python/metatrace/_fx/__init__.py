"""Reads PyTorch's FX graphs. Importing this imports PyTorch, some of it through private interfaces.

`reader` walks a graph of ATen calls, with `sizes` for its formulas. `exported` and `module` add what an ExportedProgram
and a plain GraphModule say about their inputs, and `lowering` makes ATen calls of a graph of `torch` functions.
"""
