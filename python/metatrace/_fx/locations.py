"""Where in the user's program an FX node came from."""

from __future__ import annotations

import os
import re
from pathlib import Path

import torch

from .._core import innermost_source, is_models_module

TORCH_FOLDER = f"{Path(torch.__file__).parent}{os.sep}"
ACCESSOR = re.compile(r"\._(?:modules|parameters|buffers)\b")
STEP = re.compile(r"\['(.*?)'\]|(\w+)")


def source_of(node: torch.fx.Node) -> str:
    return innermost_source(node.meta.get("stack_trace") or "", TORCH_FOLDER)


def innermost_module(node: torch.fx.Node) -> str:
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return dotted(next(filter(is_models_module, reversed(paths)), ""))


def dotted(path: str) -> str:
    """Dynamo's `L['self']._modules['layers'][0].weight` as `layers.0.weight`. A dotted path stays as it is.

    Dynamo calls a module of PyTorch's own through a wrapper, in which it is `fn`.
    """
    if not path.startswith(("L[", "G[")):
        return path
    steps = [key or name for key, name in STEP.findall(ACCESSOR.sub("", path[1:]))]
    return ".".join(steps[1:] if steps[0] in ("self", "fn") else steps)


def first_source(module: torch.fx.GraphModule) -> str:
    calls = (node for node in module.graph.nodes if node.op.startswith("call_"))
    return next(filter(None, map(source_of, calls)), "")
