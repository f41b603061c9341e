"""Makes ATen calls of a graph of `torch` functions, methods and modules, in the symbols that it already has."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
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
from .saving import Saves

MODE_SWITCH = re.compile("autocast|sdpa_kernel|_functorch\\.(?!autograd_function)")
# The transforms of `torch.func` refuse hooks on saved tensors. Ours give back what they get, and so do no harm.
HOOK_SWITCHES = (torch._C._autograd._saved_tensors_hooks_disable, torch._C._autograd._saved_tensors_hooks_enable)
# PyTorch's Python version of dropout is CUDA's on every device.
WITH_DROPOUT = (torch.dropout, F.dropout, F.scaled_dot_product_attention, F.multi_head_attention_forward)


class InliningInterpreter(Interpreter):
    """A checkpointed function gives what it would without the checkpoint."""

    def __init__(self, module: GraphModule, saves: Saves, is_recomputed: bool = False) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.saves, self.is_recomputed = saves, is_recomputed

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target in HOOK_SWITCHES:
            return None
        if target is tag_activation_checkpoint:
            # Autograd keeps its arguments, and nothing from inside.
            with self.saves.ignoring():
                result = type(self)(args[0], self.saves, is_recomputed=True).run(*args[1:])
            return self._keeping(args[1:], result)
        if target is autograd_function_apply:
            return self._custom_function(*args, **kwargs)
        with no_python_dispatcher() if target in WITH_DROPOUT else nullcontext():
            return super().call_function(target, args, kwargs)

    def _custom_function(self, forward: GraphModule, *args: Any, **kwargs: Any) -> Any:
        """PyTorch holds what `forward` saves in a closure, where no hook sees it, and which outlives the results."""
        saved: list[Any] = []

        def hand_over(values: Any) -> Any:
            saved.extend(tree_map_only(torch.Tensor, self.saves.detached, list(values)))
            return tuple(saved)

        graph = torch.fx.Graph()
        output, values = graph.graph_copy(forward.graph, {})
        graph.output((output, graph.call_function(hand_over, (values,))))
        # The caller holds the arguments until the function returns.
        held = [self.saves.pack(x) for x in args if isinstance(x, torch.Tensor)]
        result = autograd_function_apply(GraphModule(forward, graph), *args, **kwargs)
        del held
        # Its steps run without gradients, and autograd then marks their results.
        tree_map_only(torch.Tensor, lambda x: x.requires_grad and torch.ops.aten.requires_grad_.default(x), result)
        return self._keeping(saved, result)

    def _keeping(self, saved: Any, result: Any) -> Any:
        """The nodes that autograd has for the result hold on to the saved tensors."""
        nodes = [x.grad_fn for x in tree_leaves(result) if isinstance(x, torch.Tensor) and x.grad_fn]
        if nodes and not self.is_recomputed:
            packed = [self.saves.pack(x) for x in tree_leaves(saved) if isinstance(x, torch.Tensor)]
            for node in nodes:
                node.metadata.setdefault("saved", []).extend(packed)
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


def lowered(
    module: GraphModule, examples: list[Any], weights: Mapping[str, torch.Tensor], keeps_saved: bool
) -> tuple[GraphModule, set[Node]]:
    """Runs the graph on its fake examples, and leaves PyTorch's guards and this thread's modes as they were.

    The result takes the module's `weights` after its inputs. Composite operators stay whole, since our rules know
    eager's layouts for them, unless a mode changes what they do. With `keeps_saved` it also gives the nodes whose
    results autograd keeps, and opens the operators if autograd keeps something from inside one.
    """
    for is_whole in (False,) if changes_operators(module) else (True, False):
        result, saves = _lowered(module, examples, weights, is_whole)
        if not keeps_saved:
            return result, set()
        # Once opened, the rest was saved only while PyTorch traced a subgraph.
        if saves.are_results_of(result.graph, only_kept=not is_whole):
            return result, saves.mark(result.graph)
    raise Unsupported("autograd keeps a tensor that no operator of the graph gives, so its memory cannot be counted")


def _lowered(
    module: GraphModule, examples: list[Any], weights: Mapping[str, torch.Tensor], is_whole: bool
) -> tuple[GraphModule, Saves]:
    fake_mode = fake_mode_of(examples)
    saves = Saves()
    interpreter = (InliningInterpreter if is_whole else GradNotingInterpreter)(module, saves)
    fakes = [each if is_fake(each) else fake_mode.from_tensor(each, static_shapes=True) for each in weights.values()]

    def run(*args: Any) -> Any:
        # Even in fake mode, `add_` on a real tensor would change it.
        with _reparametrize_module(module, dict(zip(weights, args[len(examples) :], strict=True))), saves.noting():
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
            return make_fx(run, pre_dispatch=is_whole)(*examples, *fakes), saves
        except Exception as error:
            reason = str(error).strip().partition("\n")[0]
            raise Unsupported(f"PyTorch cannot lower the graph to ATen: {type(error).__name__}: {reason}") from error


def fake_mode_of(examples: list[Any]) -> FakeTensorMode:
    for example in examples:
        if is_fake(example):
            return maybe_get_fake_mode(example)
    sizes = (example for example in examples if isinstance(example, torch.SymInt))
    return FakeTensorMode(shape_env=next((size.node.shape_env for size in sizes), None))
