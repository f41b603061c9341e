"""Makes ATen calls of a graph of `torch` functions, methods and modules, in the symbols that it already has."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._functorch.autograd_function import autograd_function_apply
from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
from torch.fx import GraphModule, Interpreter
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils._pytree import tree_map_only

from .._core import Unsupported
from .._trace.steps import attention_settings

MODE_SWITCH = re.compile("autocast|sdpa_kernel|_functorch\\.(?!autograd_function)")


class InliningInterpreter(Interpreter):
    """A checkpointed function gives what it would without the checkpoint."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target is tag_activation_checkpoint:
            return type(self)(args[0]).run(*args[1:])
        result = super().call_function(target, args, kwargs)
        if target is autograd_function_apply:
            # Its steps run without gradients, and autograd then marks their results.
            tree_map_only(torch.Tensor, lambda x: x.requires_grad and torch.ops.aten.requires_grad_.default(x), result)
        return result


class GradNotingInterpreter(InliningInterpreter):
    """Below autograd, `make_fx` does not see grad mode change."""

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target is torch._C._set_grad_enabled:
            get_proxy_mode().tracer.create_node("call_function", target, args, {})
        return super().call_function(target, args, kwargs)


def changes_operators(module: GraphModule) -> bool:
    """Whether autocast, a choice of attention kernels or a transform such as `vmap` changes what a call does."""
    graphs = (child.graph for child in module.modules() if isinstance(child, GraphModule))
    targets = {node.target for graph in graphs for node in graph.nodes if node.op == "call_function"}
    return (
        torch._C._is_any_autocast_enabled()
        or not attention_settings().are_default
        or any(MODE_SWITCH.search(f"{getattr(target, '__module__', '')}.{target}") for target in targets)
    )


def lowered(module: GraphModule, examples: list[Any], weights: Mapping[str, torch.Tensor]) -> GraphModule:
    """Runs the graph on its fake examples, and leaves PyTorch's guards and this thread's modes as they were.

    The result takes the module's `weights` after its inputs. Composite operators stay whole, since our rules know
    eager's layouts for them, unless a mode changes what they do.
    """
    fake_mode = fake_mode_of(examples)
    is_whole = not changes_operators(module)
    interpreter = (InliningInterpreter if is_whole else GradNotingInterpreter)(module)
    fakes = [each if is_fake(each) else fake_mode.from_tensor(each, static_shapes=True) for each in weights.values()]

    def run(*args: Any) -> Any:
        # Even in fake mode, `add_` on a real tensor would change it.
        with _reparametrize_module(module, dict(zip(weights, args[len(examples) :], strict=True))):
            return interpreter.run(*args[: len(examples)])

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
            return make_fx(run, pre_dispatch=is_whole)(*examples, *fakes)
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise Unsupported(f"PyTorch cannot lower the graph to ATen: {type(error).__name__}: {reason}") from error


def fake_mode_of(examples: list[Any]) -> FakeTensorMode:
    for example in examples:
        if is_fake(example):
            return example.fake_mode
    sizes = (example for example in examples if isinstance(example, torch.SymInt))
    return FakeTensorMode(shape_env=next((size.node.shape_env for size in sizes), None))
