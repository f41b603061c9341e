"""Everything about a tensor program except its numbers. Importing this package imports neither PyTorch nor NumPy."""

import importlib as _importlib
import typing as _typing

from . import onnx as onnx
from ._convert import MetaConverter as MetaConverter
from ._convert import Refusal as Refusal
from ._convert import first_difference as first_difference
from ._core import Error as Error
from ._core import FakeTensor as FakeTensor
from ._core import InputError as InputError
from ._core import MetaTensor as MetaTensor
from ._core import ShapeEnv as ShapeEnv
from ._core import ShapeError as ShapeError
from ._core import Storage as Storage
from ._core import Symbol as Symbol
from ._core import SymBool as SymBool
from ._core import SymFloat as SymFloat
from ._core import SymInt as SymInt
from ._core import Unsupported as Unsupported
from ._from_torch import CompileBackend as CompileBackend
from ._from_torch import Region as Region
from ._from_torch import from_torch as from_torch
from ._graph import Graph as Graph
from ._graph import load as load
from ._parallel import parallel_apply as parallel_apply
from ._records import Container as Container
from ._records import Node as Node
from ._records import Origin as Origin
from ._records import OutputRole as OutputRole
from ._records import Ref as Ref
from ._records import Subgraph as Subgraph
from ._records import Unknown as Unknown
from ._records import Weight as Weight
from ._reports import BufferReport as BufferReport
from ._reports import Diagnosis as Diagnosis
from ._reports import Explanation as Explanation
from ._reports import FitReport as FitReport
from ._reports import MemoryReport as MemoryReport
from ._rules import register_rule as register_rule
from ._trace import trace as trace

if _typing.TYPE_CHECKING:
    from . import checkpoint as checkpoint
    from . import sharing as sharing


def __getattr__(name: str) -> _typing.Any:
    """These import PyTorch and multiprocessing, so they are loaded on first use."""
    if name in ("checkpoint", "sharing"):
        return _importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# A traceback then shows the name by which to catch each.
Error.__module__ = InputError.__module__ = ShapeError.__module__ = Unsupported.__module__ = __name__
