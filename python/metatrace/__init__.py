"""Everything about a tensor program except its numbers. Importing this package imports neither PyTorch nor NumPy."""

import importlib as _importlib
import typing as _typing

from . import onnx as onnx
from ._convert import MetaConverter, Refusal, first_difference
from ._core import (
    Error,
    FakeTensor,
    InputError,
    MetaTensor,
    ShapeEnv,
    ShapeError,
    Storage,
    Symbol,
    SymBool,
    SymFloat,
    SymInt,
    Target,
    Unsupported,
)
from ._from_torch import CompileBackend, Region, from_torch
from ._graph import Graph, load
from ._parallel import parallel_apply
from ._records import Container, Node, Origin, OutputRole, Ref, Subgraph, Unknown, Weight
from ._reports import (
    BufferReport,
    CheckReport,
    Coverage,
    Diagnosis,
    Explanation,
    FitReport,
    MemoryReport,
    OperatorList,
    SweepReport,
    call,
    json_schema,
    operators,
)
from ._rules import call_operator, register_rule
from ._summary import ModuleSummary, Summary, summary
from ._trace import FakeMode, fake, size, trace

if _typing.TYPE_CHECKING:
    from . import checkpoint as checkpoint
    from . import sharing as sharing

# Without the submodules, since `onnx` would hide the package of that name.
__all__ = [
    "BufferReport",
    "CheckReport",
    "CompileBackend",
    "Container",
    "Coverage",
    "Diagnosis",
    "Error",
    "Explanation",
    "FakeMode",
    "FakeTensor",
    "FitReport",
    "Graph",
    "InputError",
    "MemoryReport",
    "MetaConverter",
    "MetaTensor",
    "ModuleSummary",
    "Node",
    "OperatorList",
    "Origin",
    "OutputRole",
    "Ref",
    "Refusal",
    "Region",
    "ShapeEnv",
    "ShapeError",
    "Storage",
    "Subgraph",
    "Summary",
    "SweepReport",
    "SymBool",
    "SymFloat",
    "SymInt",
    "Symbol",
    "Target",
    "Unknown",
    "Unsupported",
    "Weight",
    "call",
    "call_operator",
    "fake",
    "first_difference",
    "from_torch",
    "json_schema",
    "load",
    "operators",
    "parallel_apply",
    "register_rule",
    "size",
    "summary",
    "trace",
]


def __getattr__(name: str) -> _typing.Any:
    """These import PyTorch and multiprocessing, so they are loaded on first use."""
    if name in ("checkpoint", "sharing"):
        return _importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# A traceback then shows the name by which to catch each.
Error.__module__ = InputError.__module__ = ShapeError.__module__ = Unsupported.__module__ = __name__
