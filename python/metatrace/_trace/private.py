"""Every private interface of PyTorch's that tracing relies on."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import torch
import torch._library.fake_impl
import torch._library.simple_registry
import torch.optim.optimizer
import torch.utils._foreach_utils
import torch.utils._python_dispatch
import torch.utils._pytree
import torch.utils.checkpoint
from torch.optim.optimizer import _foreach_supported_types as _optimizer_types

Operator: TypeAlias = torch._ops.OpOverload
KeySet: TypeAlias = torch._C.DispatchKeySet
SubgraphOperator = torch._ops.HigherOrderOperator
ScriptState = torch._C.ScriptModule
DispatchMode = torch.utils._python_dispatch.TorchDispatchMode
pytree = torch.utils._pytree

is_casting = torch._C._is_any_autocast_enabled
functions_off = torch._C.DisableTorchFunction
no_function_override = torch._C._disabled_torch_function_impl
# It stands above autocast and autograd, and PyTorch itself has no kernels there.
_HOOK_KEY_NAME = "TESTING_ONLY_GenericWrapper"
_HOOK_KEY = torch._C._parse_dispatch_key(_HOOK_KEY_NAME)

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


def set_flags(tensor: torch.Tensor, is_conj: bool, is_neg: bool) -> None:
    torch._C._set_conj(tensor, is_conj)
    torch._C._set_neg(tensor, is_neg)


def mark_parameter(tensor: Any) -> None:
    """Makes it an instance of `nn.Parameter`."""
    tensor._is_param = True


def storage_identity(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def gradient_hooks(tensor: Any) -> tuple[list[Any], list[Any]]:
    """Those that run before the gradient is accumulated, and those that run after."""
    before, after = tensor._backward_hooks or {}, tensor._post_accumulate_grad_hooks or {}
    return list(before.values()), list(after.values())


def is_persistent(module: torch.nn.Module, buffer: str) -> bool:
    return buffer not in module._non_persistent_buffers_set


def parameter_slots(module: torch.nn.Module) -> dict[str, Any]:
    return module._parameters  # type: ignore[no-any-return]


def script_attributes(script: Any) -> list[tuple[str, Any]]:
    """The weights and the plain attributes of a TorchScript module, which keeps them in C++."""
    attributes = torch._C._jit_debug_module_iterators(script)["named_attributes"]
    return [(name, item) for name, item in attributes if isinstance(item, torch.Tensor | int | float | None)]


def script_contents(script: Any) -> list[Any]:
    """The attributes of a TorchScript module and of those inside it."""
    return [item for _, item in torch._C._jit_debug_module_iterators(script)["named_attributes_r"]]


def is_fake(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch._subclasses.FakeTensor)


def is_transformed(tensor: torch.Tensor) -> bool:
    return bool(torch._C._functorch.is_functorch_wrapped_tensor(tensor))


def allow_in_foreach(cls: type) -> None:
    """Optimizers and gradient clipping pick their `_foreach_` forms only for the types that they list."""
    _optimizer_types.append(cls)
    torch.utils._foreach_utils._foreach_supported_types.append(cls)


def collected_shapes(dynamic_shapes: Any) -> dict[int, Any] | None:
    """What a `ShapesCollection` says of each tensor, by its id."""
    return getattr(dynamic_shapes, "_shapes", None)


# Operators


def schema_of(op: Operator) -> Any:
    return op._schema


def as_operator(op: Any) -> Operator:
    """From an overload, a packet with a default one, or what `torch.library.custom_op` returns."""
    return op._opoverload if hasattr(op, "_opoverload") else op if isinstance(op, torch._ops.OpOverload) else op.default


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


def fake_context(context: Any) -> contextlib.AbstractContextManager[Any]:
    """Makes `torch.library.get_ctx()` return `context`."""
    return torch._library.fake_impl.set_ctx_getter(lambda: context)  # type: ignore[no-any-return]


def needs_plain_sizes(error: RuntimeError) -> bool:
    """Whether a kernel of PyTorch's gave up because it was not written for symbolic sizes."""
    return any(text in str(error) for text in ("on tensor with symbolic sizes", "expected to contain only concrete"))


def lacks_fake_kernel(error: RuntimeError) -> bool:
    return "no fake impl registered" in str(error)


def attention_priority() -> list[int]:
    """The order of CUDA's attention kernels that the program has set. Empty if it is PyTorch's initial one."""
    order = [kernel for kernel in torch._C._get_sdp_priority_order() if kernel >= 0]
    return [] if order[: len(_FIRST_ATTENTION_PRIORITY)] == _FIRST_ATTENTION_PRIORITY else order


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


@contextlib.contextmanager
def dispatch_off() -> Iterator[None]:
    """Operators really run."""
    with functions_off(), torch._C._DisableTorchDispatch(), torch._C._ExcludeDispatchKeyGuard(KeySet(_HOOK_KEY)):
        yield


# Autograd


def newest_node_number() -> int:
    return torch._C._autograd._get_sequence_nr() - 1  # type: ignore[no-any-return]


def running_node_number() -> int | None:
    node = torch._C._current_autograd_node()
    return None if node is None else node._sequence_nr()


# What has no hook of its own


@contextlib.contextmanager
def replaced(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    own = vars(owner).get(name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        delattr(owner, name) if own is None else setattr(owner, name, own)


def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """This thread's calls of a function go to `wrapper`, with the function as its first argument."""
    original, thread = getattr(owner, name), threading.get_ident()

    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if threading.get_ident() == thread else original(*args, **kwargs)

    return replaced(owner, name, call)


def around_modules(wrapper: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    return wrapped(torch.nn.Module, "_call_impl", wrapper)


def around_backward(wrapper: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    return wrapped(torch.autograd, "_engine_run_backward", wrapper)


def around_grouping(wrapper: Callable[..., Any]) -> contextlib.AbstractContextManager[None]:
    """The `_foreach_` forms of optimizers group their tensors in a function that no mode sees."""
    return wrapped(torch._C, "_group_tensors_by_device_and_dtype", wrapper)


def around_custom_functions(substitute: Callable[[Any], Any]) -> contextlib.AbstractContextManager[None]:
    """No mode sees `autograd.Function.apply` either. Its arguments on this thread pass through `substitute`."""
    base, thread = torch.autograd.function._SingleLevelFunction, threading.get_ident()

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        return super(base, cls).apply(*(substitute(args) if threading.get_ident() == thread else args), **kwargs)

    return replaced(base, "apply", classmethod(apply))


def before_every_save(check: Callable[[Any], None]) -> None:
    """From now on `torch.save`, by whatever name, passes its object to `check` before it opens its file."""
    check_file = torch.serialization._check_save_filelike

    def check_both(file: Any) -> None:
        check_file(file)
        check(sys._getframe(1).f_locals.get("obj"))

    torch.serialization._check_save_filelike = check_both


def names_of_open() -> list[tuple[Any, str]]:
    """Two modules of Python's own library keep the function under another name."""
    names = {"builtins": "open", "io": "open", "bz2": "_builtin_open", "tarfile": "bltn_open"}
    return [(sys.modules[module], name) for module, name in names.items() if hasattr(sys.modules.get(module), name)]


# These and `writing_functions` open a file for writing without looking `open` up. Each is its owner and its name.
WRITING_METHODS = [
    (cls, name)
    for cls, name in (
        (torch._C.PyTorchFileWriter, "__init__"),
        (torch._C.ScriptModule, "save"),
        (torch._C.ScriptModule, "_save_for_mobile"),
        (torch._C.ScriptFunction, "save"),
    )
    if hasattr(cls, name)
]


def writing_functions() -> list[tuple[Any, str]]:
    modules = map(sys.modules.get, ("safetensors", "safetensors.numpy", "safetensors.torch"))
    writers = [
        (torch._C, "_save_jit_module"),
        *((module, "serialize_file") for module in modules),
        (sys.modules.get("numpy"), "savetxt"),
    ]
    return [(owner, name) for owner, name in writers if hasattr(owner, name)]


@contextlib.contextmanager
def checkpoints_checked_plainly() -> Iterator[None]:
    """A checkpoint compares the devices of both passes, and would read only one of them through the function mode."""
    checks = torch.utils.checkpoint._allowed_determinism_checks_to_fns
    describe = checks["default"]

    def describe_plainly(tensor: torch.Tensor) -> Any:
        with functions_off():
            return describe(tensor)

    checks["default"] = describe_plainly
    try:
        yield
    finally:
        checks["default"] = describe


def compiler_off() -> contextlib.AbstractContextManager[Any]:
    """A compiled function runs as it is written. There is none unless Dynamo, which is slow to import, is there."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else contextlib.nullcontext()


def compiling() -> contextlib.AbstractContextManager[Any]:
    """Makes `torch.compiler.is_compiling()` true, which is how libraries learn that tensors have no data."""
    if hasattr(torch.compiler, "_compile_session_context"):
        return torch.compiler._compile_session_context()  # type: ignore[no-any-return]
    return replaced(torch.compiler, "_is_compiling_flag", True)


@contextlib.contextmanager
def cuda_autocast_allowed() -> Iterator[None]:
    """`torch.autocast("cuda")` would switch itself off where there is no GPU."""
    with (
        wrapped(torch.cuda.amp.common, "amp_definitely_not_available", lambda _: False),
        wrapped(torch.cuda, "is_bf16_supported", lambda *_, **__: True),
    ):
        yield
