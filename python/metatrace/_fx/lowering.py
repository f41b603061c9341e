"""Makes ATen calls of a graph of `torch` functions, methods and modules, in the symbols that it already has."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._functorch.autograd_function import autograd_function_apply
from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake, maybe_get_fake_mode
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils._pytree import tree_leaves, tree_map_only

from .._core import Unsupported
from .._trace.steps import attention_settings
from .sizes import is_strided

MODE_SWITCH = re.compile("autocast|sdpa_kernel|_functorch\\.(?!autograd_function)")


class InliningInterpreter(Interpreter):
    """A checkpointed function gives what it would without the checkpoint."""

    def __init__(self, module: GraphModule, save: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.save = save

    def run_saving(self, *args: Any) -> Any:
        """`save` sees each tensor that autograd keeps for the backward pass."""
        with torch.autograd.graph.saved_tensors_hooks(self.save, lambda tensor: tensor):
            return self.run(*args)

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target is tag_activation_checkpoint:
            # Autograd keeps its arguments, and nothing from inside.
            tree_map_only(torch.Tensor, self.save, args[1:])
            return type(self)(args[0], lambda tensor: tensor).run_saving(*args[1:])
        # PyTorch's Python version of dropout is CUDA's on every device.
        with no_python_dispatcher() if target in (torch.dropout, torch.nn.functional.dropout) else nullcontext():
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


def has_transforms(module: GraphModule) -> bool:
    """Those of `torch.func` refuse hooks on saved tensors."""
    return any(
        "disable_saved_tensors_hooks" in str(node.target) or "_saved_tensors_hooks_disable" in str(node.target)
        for node in module.graph.nodes
    )


def changes_operators(module: GraphModule) -> bool:
    """Whether autocast, a choice of attention kernels or a transform such as `vmap` changes what a call does."""
    graphs = (child.graph for child in module.modules() if isinstance(child, GraphModule))
    targets = {node.target for graph in graphs for node in graph.nodes if node.op == "call_function"}
    return (
        torch._C._is_any_autocast_enabled()
        or not attention_settings().are_default
        or any(MODE_SWITCH.search(f"{getattr(target, '__module__', '')}.{target}") for target in targets)
    )


def lowered(
    module: GraphModule, examples: list[Any], weights: Mapping[str, torch.Tensor], keeps_saved: bool
) -> tuple[GraphModule, set[Node]]:
    """Runs the graph on its fake examples, and leaves PyTorch's guards and this thread's modes as they were.

    The result takes the module's `weights` after its inputs. Composite operators stay whole, since our rules know
    eager's layouts for them, unless a mode changes what they do. With `keeps_saved` it also gives the nodes whose
    results autograd keeps, and opens the operators if autograd keeps something from inside one.
    """
    for is_whole in (False,) if changes_operators(module) else (True, False):
        result, saved = _lowered(module, examples, weights, is_whole)
        storages = {
            node: {storage_of(x) for x in tree_leaves(node.meta.get("val")) if isinstance(x, torch.Tensor)}
            for node in result.graph.nodes
        }
        kept = {storage_of(tensor) for tensor in saved if keeps_saved and is_fake(tensor)}
        if kept <= set().union(*storages.values()):
            break
    return result, {node for node, own in storages.items() if own and own <= kept}


def storage_of(tensor: torch.Tensor) -> int | None:
    is_plain = is_strided(tensor) and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return tensor.untyped_storage()._cdata if is_plain else None


def _lowered(
    module: GraphModule, examples: list[Any], weights: Mapping[str, torch.Tensor], is_whole: bool
) -> tuple[GraphModule, list[torch.Tensor]]:
    fake_mode = fake_mode_of(examples)
    saved: list[torch.Tensor] = []

    def save(tensor: torch.Tensor) -> torch.Tensor:
        saved.append(tensor)
        return tensor

    interpreter = (InliningInterpreter if is_whole else GradNotingInterpreter)(module, save)
    fakes = [each if is_fake(each) else fake_mode.from_tensor(each, static_shapes=True) for each in weights.values()]

    def run(*args: Any) -> Any:
        # Even in fake mode, `add_` on a real tensor would change it.
        with _reparametrize_module(module, dict(zip(weights, args[len(examples) :], strict=True))):
            return (interpreter.run if has_transforms(module) else interpreter.run_saving)(*args[: len(examples)])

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
            return make_fx(run, pre_dispatch=is_whole)(*examples, *fakes), saved
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise Unsupported(f"PyTorch cannot lower the graph to ATen: {type(error).__name__}: {reason}") from error


def fake_mode_of(examples: list[Any]) -> FakeTensorMode:
    for example in examples:
        if is_fake(example):
            return maybe_get_fake_mode(example)
    sizes = (example for example in examples if isinstance(example, torch.SymInt))
    return FakeTensorMode(shape_env=next((size.node.shape_env for size in sizes), None))
