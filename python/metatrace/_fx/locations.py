"""Where in the user's program an FX node came from."""

from __future__ import annotations

import re
from pathlib import Path

import torch

FRAME = re.compile(r'^\s*File "(.*)", line (\d+)', re.MULTILINE)
OWN_FILES = (str(Path(torch.__file__).parent / "_")[:-1], "torch/", "<")
# What nodes that export adds by itself carry in place of a module, and Dynamo's path to a library's global module.
NO_SUBMODULES = ("_empty_nn_module_stack_from_metadata_hook", "G['__import_")
ACCESSOR = re.compile(r"\._(?:modules|parameters|buffers)\b")
STEP = re.compile(r"\['(.*?)'\]|(\w+)")


def innermost_source(stack_trace: str) -> str:
    """The last line that is not PyTorch's own, if there is one."""
    frames = [frame for frame in FRAME.findall(stack_trace) if "torch/fx/" not in frame[0]]
    users = [frame for frame in frames if not frame[0].startswith(OWN_FILES) and "-packages/torch/" not in frame[0]]
    return ":".join((users or frames)[-1]) if frames else ""


def innermost_module(node: torch.fx.Node) -> str:
    paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    return dotted(next((path for path in reversed(paths) if not path.startswith(NO_SUBMODULES)), ""))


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
    return next(filter(None, (innermost_source(node.meta.get("stack_trace") or "") for node in calls)), "")
