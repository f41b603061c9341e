"""Makes ATen calls of a graph of `torch` functions, methods and modules, in the symbols that it already has."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
from torch.fx import GraphModule, Interpreter
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx

from .._core import Unsupported


class GradNotingInterpreter(Interpreter):
    """Below autograd, `make_fx` does not see grad mode change."""

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target is torch._C._set_grad_enabled:
            get_proxy_mode().tracer.create_node("call_function", target, args, {})
        return super().call_function(target, args, kwargs)


def uses_autocast(module: GraphModule) -> bool:
    graphs = (child.graph for child in module.modules() if isinstance(child, GraphModule))
    return torch._C._is_any_autocast_enabled() or any(
        "autocast" in str(node.target) for graph in graphs for node in graph.nodes if node.op == "call_function"
    )


def lowered(module: GraphModule, examples: list[Any]) -> GraphModule:
    """Runs the graph on its fake examples, and leaves PyTorch's guards and this thread's modes as they were.

    Composite operators stay whole, since our rules know eager's layouts for them, unless autocast's casts must show.
    """
    fake_mode = fake_mode_of(examples)
    is_whole = not uses_autocast(module)
    interpreter = (Interpreter if is_whole else GradNotingInterpreter)(module)
    interpreter.extra_traceback = False
    with ExitStack() as stack:
        stack.enter_context(torch._guards.tracing(None))
        stack.enter_context(torch._dynamo.utils.preserve_rng_state())
        stack.enter_context(torch.set_grad_enabled(torch.is_grad_enabled()))
        stack.enter_context(torch.fx.traceback.preserve_node_meta())
        stack.enter_context(enable_python_dispatcher())
        stack.enter_context(fake_mode)
        if fake_mode.shape_env:
            stack.enter_context(fake_mode.shape_env.suppress_guards())
            stack.enter_context(fake_mode.shape_env.ignore_fresh_unbacked_symbols())
        try:
            return make_fx(lambda *args: interpreter.run(*args), pre_dispatch=is_whole)(*examples)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise Unsupported(f"PyTorch cannot lower the graph to ATen: {type(error).__name__}: {reason}") from error


def fake_mode_of(examples: list[Any]) -> FakeTensorMode:
    for example in examples:
        if is_fake(example):
            return example.fake_mode
    sizes = (example for example in examples if isinstance(example, torch.SymInt))
    return FakeTensorMode(shape_env=next((size.node.shape_env for size in sizes), None))
