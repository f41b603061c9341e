"""Every private interface of PyTorch's that tracing relies on."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from types import FrameType
from typing import Any, TypeAlias

import torch
import torch._functorch.pyfunctorch
import torch._library.fake_impl
import torch._library.simple_registry
import torch.optim.optimizer
import torch.utils._device
import torch.utils._foreach_utils
import torch.utils._python_dispatch
import torch.utils._pytree
import torch.utils.checkpoint
from torch.optim.optimizer import _foreach_supported_types as _optimizer_types

Operator: TypeAlias = torch._ops.OpOverload
KeySet: TypeAlias = torch._C.DispatchKeySet
ScriptState = torch._C.ScriptModule
DispatchMode = torch.utils._python_dispatch.TorchDispatchMode
pytree = torch.utils._pytree

is_casting = torch._C._is_any_autocast_enabled
functions_off = torch._C.DisableTorchFunction
inference_mode = torch._C._InferenceMode
functions_on = torch._C._EnableTorchFunction
no_function_override = torch._C._disabled_torch_function_impl
# It stands above autocast and autograd, and PyTorch itself has no kernels there.
_HOOK_KEY_NAME = "TESTING_ONLY_GenericWrapper"
_HOOK_KEY = torch._C._parse_dispatch_key(_HOOK_KEY_NAME)
_HOOK_KEYS = KeySet(_HOOK_KEY)

# Tensors


def make_wrapper(cls: type, sizes: Any, strides: Any, offset: Any, dtype: torch.dtype, device: torch.device) -> Any:
    """A tensor without storage. If `strides` is None, PyTorch asks the dispatch mode about its layout."""
    if strides is None:
        return _make_wrapper(
            cls,
            sizes,
            (0,) * len(sizes),
            offset,
            None,
            dtype,
            _STRIDED,
            device,
            False,
            False,
            "strides",
            storage_size=0,
        )
    return _make_wrapper(cls, sizes, strides, offset, None, dtype, _STRIDED, device)


_make_wrapper = torch.Tensor._make_wrapper_subclass
_STRIDED = torch.strided


def make_dense_wrapper(cls: type, sizes: Any, dtype: torch.dtype, device: torch.device) -> Any:
    return _make_wrapper(cls, sizes, dtype=dtype, device=device)


def set_flags(tensor: torch.Tensor, is_conj: bool, is_neg: bool) -> None:
    torch._C._set_conj(tensor, is_conj)
    torch._C._set_neg(tensor, is_neg)


def swap(a: Any, b: Any) -> None:
    """Each object becomes what the other was. `torch.utils.swap_tensors` would refuse one with a weak reference."""
    a.__dict__, b.__dict__ = b.__dict__, a.__dict__
    a.__class__, b.__class__ = type(b), type(a)
    torch._C._swap_tensor_impl(a, b)


def mark_parameter(tensor: Any) -> None:
    """Makes it an instance of `nn.Parameter`."""
    tensor._is_param = True


def is_marked_parameter(tensor: Any) -> bool:
    return "_is_param" in tensor.__dict__


def has_own_operators(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ and not is_fake(tensor)


def inner_tensors(tensor: Any) -> dict[str, torch.Tensor]:
    """Those that a subclass wraps, if it says so."""
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else ()
    return {name: part for name in names if isinstance(part := getattr(tensor, name), torch.Tensor)}


def view_base(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


def gradient_hooks(tensor: Any) -> tuple[list[Any], list[Any]]:
    """Those that run before the gradient is accumulated, and those that run after."""
    before, after = tensor._backward_hooks or {}, tensor._post_accumulate_grad_hooks or {}
    return list(before.values()), list(after.values())


def is_persistent(module: torch.nn.Module, buffer: str) -> bool:
    return buffer not in module._non_persistent_buffers_set


def weight_slots(module: torch.nn.Module) -> dict[str, dict[str, Any]]:
    """By kind. They are empty for a module that is not initialised yet."""
    return {"parameter": vars(module).get("_parameters", {}), "buffer": vars(module).get("_buffers", {})}


def script_attributes(script: Any) -> list[tuple[str, Any]]:
    """The weights and the plain attributes of a TorchScript module, which keeps them in C++."""
    attributes = torch._C._jit_debug_module_iterators(script)["named_attributes"]
    return [(name, item) for name, item in attributes if isinstance(item, torch.Tensor | int | float | None)]


def script_contents(script: Any) -> list[Any]:
    """The attributes of a TorchScript module and of those inside it."""
    return [item for _, item in torch._C._jit_debug_module_iterators(script)["named_attributes_r"]]


def is_fake_type(kind: type) -> bool:
    return issubclass(kind, torch._subclasses.FakeTensor)


def is_fake(tensor: torch.Tensor) -> bool:
    """One of PyTorch's own, in Python or in C++."""
    return is_fake_type(type(tensor)) or _is_native_fake(tensor)


_is_native_fake: Callable[[torch.Tensor], bool] = getattr(torch._C, "_is_fake_tensor", lambda _: False)


def is_transformed(tensor: torch.Tensor) -> bool:
    return bool(torch._C._functorch.is_functorch_wrapped_tensor(tensor))


def is_in_transform() -> bool:
    return torch._C._functorch.peek_interpreter_stack() is not None


def vmap_sizes() -> list[Any]:
    """The number of examples of each `vmap` around this call."""
    levels = torch._functorch.pyfunctorch.retrieve_all_functorch_interpreters()
    return [level.batch_size() for level in levels if level.key() == torch._C._functorch.TransformType.Vmap]


def innermost_vmap() -> Any:
    """The innermost transform, if it is a `vmap`. It has `batch_size()`, and `lower()` leaves it for a while."""
    level = torch._functorch.pyfunctorch.retrieve_current_functorch_interpreter()
    return level if level.key() == torch._C._functorch.TransformType.Vmap else None


def unmapped(tensor: torch.Tensor, level: Any) -> tuple[torch.Tensor, bool]:
    """All its examples along a first dimension, and whether it has any."""
    whole, dim = torch._C._functorch._unwrap_batched(tensor, level.level())
    return (whole, False) if dim is None else (whole.movedim(dim, 0), True)


def mapped(tensor: torch.Tensor, level: Any) -> torch.Tensor:
    return torch._C._functorch._add_batch_dim(tensor, 0, level.level())


def is_in_forward_mode() -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


def context_device(function: Any) -> torch.device | None:
    """The one that `with torch.device(...)` or `torch.set_default_device` would give a factory on this thread."""
    if function not in _FACTORIES:
        return None
    modes = reversed(torch.overrides._get_current_function_mode_stack())
    return next((mode.device for mode in modes if isinstance(mode, torch.utils._device.DeviceContext)), None)


_FACTORIES = torch.utils._device._device_constructors()
takes_default_device = _FACTORIES.__contains__


def has_python_kernel(op: str) -> bool:
    """On CUDA. Its frame then keeps the operands for as long as an error that it has raised lives."""
    return op == "aten.bmm.default" and "torch._native.ops.bmm_outer_product" in sys.modules


def printed_part(tensor: torch.Tensor) -> torch.Tensor:
    """Where data gives a size, as many elements as are printed in full."""
    most = torch._tensor_str.PRINT_OPTS.threshold
    if any(type(size) is not int for size in tensor.shape):
        return tensor.new_empty(int(min(most, 1 << 20)))
    return torch._tensor_str.get_summarized_data(tensor) if tensor.numel() > most else tensor


def is_operator_call(frame: FrameType) -> bool:
    return frame.f_globals is vars(torch._ops)


def allow_in_foreach(cls: type) -> None:
    """Optimizers and gradient clipping pick their `_foreach_` forms only for the types that they list."""
    _optimizer_types.append(cls)
    torch.utils._foreach_utils._foreach_supported_types.append(cls)


def collected_shapes(dynamic_shapes: Any) -> dict[int, Any] | None:
    """What a `ShapesCollection` says of each tensor, by its id."""
    return getattr(dynamic_shapes, "_shapes", None)


# Operators


has_subgraphs: Callable[[type], bool] = functools.cache(lambda kind: issubclass(kind, torch._ops.HigherOrderOperator))


def schema_of(op: Operator) -> Any:
    return op._schema


def as_operator(op: Any) -> Operator:
    """From an overload, a packet with a default one, or what `torch.library.custom_op` returns."""
    return op._opoverload if hasattr(op, "_opoverload") else op if isinstance(op, torch._ops.OpOverload) else op.default


@functools.cache
def operator_named(name: str) -> Any:
    space, packet, overload = name.split(".")
    return getattr(getattr(getattr(torch.ops, space), packet), overload)


def find_operator(name: str) -> Operator | None:
    """The one that a name such as `aten.add.Tensor` stands for, if the dispatcher has it."""
    space, _, rest = name.partition(".")
    packet, _, overload = rest.partition(".")
    op = getattr(getattr(getattr(torch.ops, space), packet, None), overload, None)
    return op if isinstance(op, torch._ops.OpOverload) and torch._C._dispatch_has_kernel(op.name()) else None


def operators_with_kernel(key: str) -> list[Operator]:
    """Those of ATen's operators that have a kernel of their own for this dispatch key."""
    full_names = torch._C._dispatch_get_registrations_for_dispatch_key(key)
    names = (name.replace("::", ".") + ("" if "." in name else ".default") for name in full_names)
    return [op for name in names if name.startswith("aten.") and (op := find_operator(name))]


def retains_graph() -> bool:
    """In a backward pass."""
    return bool(torch._C._autograd._get_current_graph_task_keep_graph())


def has_kernel(op: Operator, key: str) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def is_composite(op: Operator) -> bool:
    return has_kernel(op, "CompositeImplicitAutograd")


def run_composite(op: Operator, *args: Any, **kwargs: Any) -> Any:
    return op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def symbolic_kernel(op: Operator) -> Callable[..., Any] | None:
    """Python code that gives the operator's results without data, and takes symbolic sizes."""
    if kernel := torch._library.simple_registry.singleton.find(op.name()).fake_impl.kernel:
        return kernel  # type: ignore[no-any-return]
    if op.namespace == "aten":
        return op.py_kernels.get(torch._C.DispatchKey.Meta)  # type: ignore[no-any-return]
    if has_kernel(op, "Meta"):
        return lambda *args, **kwargs: op._op_dk(torch._C.DispatchKey.Meta, *args, **kwargs)
    return None


def python_kernel(op: Operator) -> Callable[..., Any] | None:
    """The function of an operator that `torch.nn` has made with `torch.library.custom_op`."""
    definition = torch._library.custom_ops.OPDEFS.get(op.name()) if op.namespace == "torch_nn" else None
    return definition and definition._init_fn


def eager_kernel(name: str) -> Callable[..., Any]:
    """How eager runs an operator with subgraphs, in Python."""
    return torch._ops._higher_order_ops[name].py_kernels[torch._C.DispatchKey.CompositeExplicitAutograd]  # type: ignore[no-any-return]


def fake_context(context: Any) -> contextlib.AbstractContextManager[Any]:
    """Makes `torch.library.get_ctx()` return `context`."""
    return torch._library.fake_impl.set_ctx_getter(lambda: context)  # type: ignore[no-any-return]


def needs_plain_sizes(error: RuntimeError) -> bool:
    """Whether a kernel of PyTorch's gave up because it was not written for symbolic sizes."""
    return any(text in str(error) for text in ("on tensor with symbolic sizes", "expected to contain only concrete"))


def needs_memory(error: RuntimeError) -> bool:
    """Whether a kernel of PyTorch's reached for a tensor's memory without going through an operator."""
    texts = (
        "data is not allocated",
        "Cannot access data pointer",
        "Cannot access storage",
        "already associated to a python object",
    )
    return any(text in str(error) for text in texts)


def needs_driver(error: BaseException) -> bool:
    texts = (
        "Found no NVIDIA driver",
        "CUDA driver version is insufficient",
        "not compiled with CUDA",
        "No CUDA GPUs",
        "deserialize object on a CUDA device",
    )
    return isinstance(error, RuntimeError | AssertionError | TypeError) and any(text in str(error) for text in texts)


def is_about_subclassing(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and str(error).startswith("Creating a new Tensor subclass")


def lacks_fake_kernel(error: RuntimeError) -> bool:
    return "no fake impl registered" in str(error)


def attention_priority() -> list[int]:
    """The order of CUDA's attention kernels that the program has set. Empty if it is PyTorch's initial one."""
    order = [kernel for kernel in torch._C._get_sdp_priority_order() if kernel >= 0]
    is_asked = getattr(torch.nn.attention, "_sdpa_kernel_uses_priority", None)
    is_initial = order[: len(_FIRST_ATTENTION_PRIORITY)] == _FIRST_ATTENTION_PRIORITY
    return [] if is_initial and not (is_asked and is_asked.get()) else order


_BACKENDS = torch._C._SDPBackend
_FIRST_ATTENTION_PRIORITY = [
    int(kernel)
    for kernel in (_BACKENDS.FLASH_ATTENTION, _BACKENDS.EFFICIENT_ATTENTION, _BACKENDS.MATH, _BACKENDS.CUDNN_ATTENTION)
]

# The dispatcher


class Hooks:
    """Python kernels that run before autocast and autograd, inside `enabled()` and on that thread only."""

    def __init__(self) -> None:
        self._fallback = torch.library.Library("_", "IMPL")
        self._fallback.fallback(torch.library.fallthrough_kernel, _HOOK_KEY_NAME)
        self._kernels: dict[str, torch.library.Library] = {}

    def add(self, op: Operator, kernel: Callable[..., Any]) -> None:
        """The kernel gets the key set, and then the operator's arguments."""
        if op.namespace not in self._kernels:
            self._kernels[op.namespace] = torch.library.Library(op.namespace, "IMPL")
        self._kernels[op.namespace].impl(op, kernel, _HOOK_KEY_NAME, with_keyset=True)

    @staticmethod
    def enabled() -> Any:
        return torch._C._IncludeDispatchKeyGuard(_HOOK_KEY)


def resume(op: Operator, keys: KeySet, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Goes on with a call that a hook has caught."""
    return op._handle.redispatch_boxed(keys.remove(_HOOK_KEY), *args, **kwargs)


def call_as_on_cuda(op: Operator, keys: KeySet, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Goes on with such a call through the autograd kernel that CUDA's tensors get."""
    return resume(op, keys.add(torch._C.DispatchKey.AutogradCUDA), args, kwargs)


def call_past_hooks(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """An operator with subgraphs has a dispatcher of its own, which does not know their key."""
    op.fallthrough(_HOOK_KEY)
    return op(*args, **kwargs)


@contextlib.contextmanager
def dispatch_off() -> Iterator[None]:
    """Operators really run."""
    with functions_off(), torch._C._DisableTorchDispatch(), torch._C._ExcludeDispatchKeyGuard(_HOOK_KEYS):
        yield


def autocast_off() -> Any:
    return torch._C._DisableAutocast()


# Autograd


next_node_number = torch._C._autograd._get_sequence_nr
running_node = torch._C._current_autograd_node


def group_norm_sizes(node: Any) -> tuple[Any, ...]:
    return node._saved_N, node._saved_C, node._saved_HxW


def group_norm_operands(node: Any) -> tuple[Any, ...]:
    """The input, the weight, the number of groups, and the reciprocal deviations."""
    return node._saved_input, node._saved_weight, node._saved_group, node._saved_result2


# No thread counts as far as the first. The second is the number of every node that accumulates a leaf's gradient.
_RENUMBERED, _OF_LEAF = 1 << 62, (1 << 64) - 1


def _number_of(node: Any) -> int:
    """The one that it was made with."""
    number: int = node._sequence_nr()
    return node.metadata["first number"] if _RENUMBERED <= number < _OF_LEAF else number


def running_node_number() -> int | None:
    node = running_node()
    return None if node is None else _number_of(node)


def renumber(node: Any, change: Callable[[int], int]) -> None:
    """Sets the node's priority in the engine, from the number that it was made with."""
    if (number := node._sequence_nr()) < _RENUMBERED:
        node.metadata["first number"] = number
        node._set_sequence_nr(_RENUMBERED + change(number))


# What has no hook of its own


class _Thread(threading.local):
    # The mode that is open on this thread.
    owner: Any = None


thread = _Thread()
# The first call in the constructors of `Module` and `Optimizer`. A patch to `__init__` would visit every subclass.
USAGE_LOG = torch._C, "_log_api_usage_once"
CONSTRUCTOR_EVENTS = ("python.nn_module", "python.optimizer")
CUDA_START = torch.cuda, "_lazy_init"
MEMORY_HISTORY = (torch.cuda.memory, "_record_memory_history"), (torch.cuda.memory, "_dump_snapshot")
MODULE_CALL = torch.nn.Module, "_call_impl"
MODULE_CONVERSION = torch.nn.Module, "_apply"
TRANSFORM_ENTRIES = (
    (torch.autograd.forward_ad, "enter_dual_level"),
    (sys.modules["torch._functorch.vmap"], "vmap_increment_nesting"),
)
BACKWARD = torch.autograd, "_engine_run_backward"
# It takes the spec of a module that is about to run.
IMPORT = importlib._bootstrap, "_load_unlocked"
IMPORT_BY_NAME = importlib._bootstrap, "_gcd_import"
# The `_foreach_` forms of optimizers group their tensors with it.
GROUPING = torch._C, "_group_tensors_by_device_and_dtype"
# It inherits the `apply` that `autograd.Function.apply` ends in.
CUSTOM_FUNCTION = torch.autograd.function._SingleLevelFunction
BIAS_ATTENTION = "torch.nn.attention.bias", "CausalBias._dispatch"
COMPILER_STANCE = "torch._dynamo.eval_frame", "_stance"
CHECKPOINT_CHECKS = torch.utils.checkpoint, "_allowed_determinism_checks_to_fns"


def current_owner() -> Any:
    return thread.owner


def is_function_mode_on() -> bool:
    """Whether a call now comes from the program that is traced, and not from the tracer."""
    mode = torch.overrides._get_current_function_mode()
    return thread.owner is not None and mode is thread.owner.functions and torch._C._is_torch_function_mode_enabled()


@contextlib.contextmanager
def owned_by(owner: Any) -> Iterator[None]:
    earlier, thread.owner = thread.owner, owner
    try:
        yield
    finally:
        thread.owner = earlier


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """PyTorch is as it would be without the open mode, if there is one."""
    core = torch._C
    with contextlib.ExitStack() as stack:
        if thread.owner is not None:
            stack.enter_context(owned_by(None))
            while core._len_torch_function_stack():
                stack.callback(core._push_on_torch_function_stack, core._pop_torch_function_stack())
            while core._len_torch_dispatch_stack():
                stack.callback(core._push_on_torch_dispatch_stack, core._pop_torch_dispatch_stack(None))
            is_hooked = core._dispatch_tls_is_dispatch_key_included(_HOOK_KEY)
            stack.callback(core._dispatch_tls_set_dispatch_key_included, _HOOK_KEY, is_hooked)
            core._dispatch_tls_set_dispatch_key_included(_HOOK_KEY, False)
        yield


def before_every_save(check: Callable[[Any], None]) -> None:
    """From now on `torch.save`, by whatever name, passes its object to `check` before it opens its file."""
    check_file = torch.serialization._check_save_filelike

    def check_both(file: Any) -> None:
        check_file(file)
        check(sys._getframe(1).f_locals.get("obj"))

    torch.serialization._check_save_filelike = check_both


def plain_checks(checks: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """For `CHECKPOINT_CHECKS`. They compare the devices of both passes, and the function mode would see only one."""

    def describe_plainly(tensor: torch.Tensor) -> Any:
        with functions_off():
            return checks["default"](tensor)

    return checks | {"default": describe_plainly}
