"""The first stage of a call, as it is written in Python."""

from __future__ import annotations

import copyreg
import functools
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .._core import Unsupported, Value
from .._literals import literal
from . import composites, devices, files, numbers, patches, printing, private, sparse, subgraphs, twins
from .locations import drop_own_frames, frames_of_program, source_line
from .proxy import Proxy, describe, refresh, tensors_in
from .session import Session

Special = Callable[..., Any]
NEEDS_PLAIN_SIZES = "PyTorch's own code here cannot take symbolic sizes"
_PLACED = re.compile(r":\d+: ")
_MOST_SYMBOLS = 1024
_COMPARE_ADDRESSES = ("accelerate", "peft", "transformers")
# No process has memory there.
_FIRST_ADDRESS = 1 << 62
_NESTED = frozenset((tuple, list, slice))
_PLAIN = frozenset((Proxy, int, float, bool, str, type(None), numbers.Integer, torch.Size, torch.dtype))
_SYMBOLIC = {symbolic: plain() for symbolic, plain in numbers.PLAIN.items()}


class FunctionMode(TorchFunctionMode):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        session.functions = self

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.session.recorder.are_sizes_settled:
            # The program's own code, in a hook or a recomputation.
            with self.session.sizes_settled(False):
                return self.__torch_function__(function, types, args, kwargs)
        try:
            result = self._call(function, args, kwargs)
            if self.session.questions.is_of_script:
                self.session.catch_up()
            return result
        except torch.OutOfMemoryError as error:
            # Eager's program gets it too, and may try again while it handles it.
            drop_own_frames(error)
            args = kwargs = result = None
            raise
        except (RuntimeError, IndexError) as error:
            if isinstance(error, Unsupported) and not _PLACED.search(str(error)):
                error.args = (f"{source_line()}: {error}",)
            # With no symbols, eager fails there too, and a script may catch that.
            if isinstance(error, Unsupported) or not self.session.questions.is_of_script:
                self.session.recorder.last_error = str(error)
            raise

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        if not _PLAIN.issuperset(map(type, args)):
            args = self.substitute(args)
        kwargs = {name: self.substitute(value) for name, value in kwargs.items()} if kwargs else {}
        if private.has_subgraphs(type(function)):
            return self._call_with_subgraphs(function, args, kwargs)
        if (device := private.context_device(function)) and kwargs.get("device") is None:
            kwargs["device"] = device
        if kwargs and kwargs.get("pin_memory"):
            return _pinned(self._call(function, args, kwargs | {"pin_memory": False}))
        special = _SPECIAL.get(function)
        if special and (function not in _ON_PROXIES or type(args[0]) is Proxy):
            return special(self, *args, **kwargs)
        if kwargs and kwargs.get("device") is not None:
            kwargs["device"] = self.stand_in(kwargs["device"])
        try:
            if function in _PARTICULAR:
                return self._call_particular(function, args, kwargs)
            return function(*args, **kwargs)
        except RuntimeError as error:
            if private.needs_memory(error):
                raise Unsupported(f"{source_line()}: PyTorch's own code here needs a tensor's memory") from error
            if not private.needs_plain_sizes(error):
                raise
            if function in _BACKWARD or not self._freeze(tensors_in(args, kwargs)):
                raise Unsupported(f"{source_line()}: {NEEDS_PLAIN_SIZES}") from error
        return function(*args, **kwargs)

    def _call_particular(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        session = self.session
        outer = session.owner_of_literals
        if function in _SPELL_OUT:
            session.owner_of_literals = args[0]
        try:
            if function not in _SETTLED:
                return function(*args, **kwargs)
            with session.sizes_settled(True):
                return function(*args, **kwargs)
        finally:
            session.owner_of_literals = outer

    def _call_with_subgraphs(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Its functions are the program's code, so this mode comes back for them."""
        if op.name() == "custom_function_call":
            return private.call_past_hooks(op, args, kwargs)
        if op.name() not in subgraphs.HANDLERS or private.is_in_transform():
            inside = " inside a transform of torch.func" if op.name() in subgraphs.HANDLERS else ""
            raise Unsupported(
                f"{source_line()}: a trace cannot follow {op}{inside}: export the model, and use from_torch"
            )
        with self:
            return subgraphs.HANDLERS[op.name()](self.session, *args, **kwargs)

    def substitute(self, value: Any) -> Any:
        """With proxies for its real tensors."""
        kind = type(value)
        if kind in _PLAIN:
            return value
        if kind is slice:
            # PyTorch would ask a tensor for a plain integer.
            parts = self.substitute((value.start, value.stop, value.step))
            return slice(*(part.item() if type(part) is Proxy else part for part in parts))
        if kind in _NESTED:
            return value if _PLAIN.issuperset(map(type, value)) else kind(map(self.substitute, value))
        return self.session.inputs.traced(value) if isinstance(value, Tensor) else value

    def stand_in(self, device: Any) -> torch.device:
        return devices.stand_in(str(self.session.inputs.resolve(devices.normalised(device))))

    def group_tensors(self, group: Callable[..., Any], lists: Any, with_indices: bool = False) -> Any:
        groups = group(self.substitute(lists), with_indices)
        return {(devices.target_of(device), dtype): members for (device, dtype), members in groups.items()}

    @staticmethod
    def _freeze(proxies: list[Tensor]) -> bool:
        """Fixes their sizes, with guards. False if they were fixed already."""
        symbolic = [
            proxy
            for proxy in proxies
            if type(proxy) is Proxy and any(isinstance(size, torch.SymInt) for size in proxy.shape)
        ]
        for proxy in symbolic:
            refresh(proxy, is_frozen=True)
        return bool(symbolic)


# Devices


def _device(tensor: Proxy) -> torch.device:
    return devices.target_of(tensor.device)


def _to(mode: FunctionMode, tensor: Proxy, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], str | int | torch.device):
        args = (mode.stand_in(args[0]), *args[1:])
    if kwargs.get("device") is not None:
        kwargs["device"] = mode.stand_in(kwargs["device"])
    result = tensor.to(*args, **kwargs)
    if kwargs.get("memory_format") is not None and type(result) is Proxy and result.dtype == tensor.dtype:
        twins.link(tensor, result, lambda: False)  # Where the example makes no copy, the two are one object here too.
    return result


def _cuda(mode: FunctionMode, tensor: Proxy, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Any:
    return _to(mode, tensor, "cuda" if device is None else device, non_blocking=non_blocking, **kwargs)


def _type(mode: FunctionMode, tensor: Proxy, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The types that go by names such as `torch.cuda.FloatTensor` give a device as well as a dtype."""
    if dtype is None:
        return tensor.type().replace("torch.", "torch.cuda.") if _device(tensor).type == "cuda" else tensor.type()
    if isinstance(dtype, torch.dtype):
        return tensor.to(dtype)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    kind = getattr(torch, name.rpartition(".")[2])
    dtype = torch.get_default_dtype() if kind is Tensor else kind.dtype
    if ".cuda." not in name:
        return tensor.to("cpu", dtype)
    return tensor.to(dtype) if _device(tensor).type == "cuda" else _cuda(mode, tensor, dtype=dtype)


def _pinned(tensor: Proxy) -> Proxy:
    tensor._is_pinned = True
    return tensor


def _is_pinned(_: FunctionMode, tensor: Proxy, device: Any = None) -> bool:
    return tensor._is_pinned or getattr(private.view_base(tensor), "_is_pinned", False)


def _pin(mode: FunctionMode, tensor: Proxy, device: Any = None) -> Proxy:
    if _device(tensor).type != "cpu":
        raise RuntimeError(f"cannot pin a tensor on {_device(tensor)}: only CPU tensors can be pinned")
    return tensor if _is_pinned(mode, tensor) else _pinned(tensor.clone())


# Layouts


def _stride(_: FunctionMode, tensor: Proxy, dim: int | None = None) -> Any:
    strides = tensor._value.strides(True)
    return strides if dim is None else strides[dim]


def _is_contiguous(_: FunctionMode, tensor: Proxy, memory_format: Any = torch.contiguous_format) -> bool:
    return tensor._value.is_contiguous(literal(memory_format), True)


def _get_data(mode: FunctionMode, tensor: Proxy) -> Any:
    mode.session.expects_detach = True
    return tensor.data


def _set_data(_: FunctionMode, tensor: Proxy, other: Proxy) -> None:
    tensor.data = other
    tensor._value, tensor._has_grad = other._value, other._has_grad


# Data


def _item(mode: FunctionMode, tensor: Proxy) -> Any:
    """A script hands its floats to all kinds of loggers, so they are plain at once."""
    number = tensor.item()
    if type(number) not in _SYMBOLIC or not mode.session.questions.takes_stand_ins:
        return number
    files.take_back_new_files()  # The text of a symbol is no result either.
    return float(number) if type(number) is numbers.Real else number


def _tolist(mode: FunctionMode, tensor: Proxy) -> Any:
    questions = mode.session.questions
    # A symbol for each would be slow, and so many are no sizes.
    if questions.takes_stand_ins and tensor.numel() > (1 if tensor.is_floating_point() else _MOST_SYMBOLS):
        data = questions.data_of(tensor)
        data = questions.stand_in_for(tensor) if data is None else data
        with private.dispatch_off():
            return data.tolist()
    return [_tolist(mode, row) for row in tensor.unbind()] if tensor.dim() else _item(mode, tensor)


def _text(mode: FunctionMode, tensor: Proxy) -> str:
    if mode.session.questions.is_of_script:
        files.take_back_new_files()
    return describe(tensor)


def _repr(mode: FunctionMode, tensor: Proxy, **_: Any) -> str:
    if mode.session.questions.is_of_script and _device(tensor).type == "cuda":
        with mode:
            printing.pick_format(tensor)
    return _text(mode, tensor)


def _copy(_: FunctionMode, tensor: Proxy, memo: dict[int, Any]) -> Any:
    copy = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(copy, copy.requires_grad)
    tensor.new_empty(())  # Eager sets the copied storage on one of these.
    return copy


def _stand_in_array(mode: FunctionMode, tensor: Proxy, dtype: Any) -> Any:
    data = mode.session.questions.stand_in_for(tensor)
    with private.dispatch_off():
        return data.numpy().astype(dtype or data.numpy().dtype, copy=False)


def _array(mode: FunctionMode, tensor: Proxy, dtype: Any = None, **_: Any) -> Any:
    data = None if tensor.is_floating_point() else mode.session.questions.data_of(tensor)
    if data is None and mode.session.questions.takes_stand_ins:
        return _stand_in_array(mode, tensor, dtype)
    if data is None:
        files.refuse_data("the program asks for the data")
    array = mode.session.arrays.array_of(tensor, data)
    return array if dtype is None else array.astype(dtype, copy=False)


def _tensor_split(mode: FunctionMode, tensor: Proxy, *args: Any, **kwargs: Any) -> Any:
    """PyTorch would read a tensor of indices from memory."""
    if any(_device(indices).type == "cuda" for indices in tensors_in(args, kwargs)):
        raise RuntimeError("tensor_split takes its indices or sections on the CPU, not on CUDA")
    args, kwargs = private.pytree.tree_map_only(Tensor, lambda indices: _tolist(mode, indices), (args, kwargs))
    if "tensor_indices_or_sections" in kwargs:
        args = (kwargs.pop("tensor_indices_or_sections"),)
    return torch.tensor_split(tensor, *args, **kwargs)


def _sparse(mode: FunctionMode, *args: Any, **kwargs: Any) -> Any:
    mode.session.inputs.has_subclasses = True
    return sparse.from_coordinates(*args, **kwargs)


def _refused(what: str) -> Special:
    return lambda *_, **__: files.refuse_data(f"the program asks for {what}")


def _storage(mode: FunctionMode, tensor: Proxy) -> Any:
    """Some libraries tell tied weights by their addresses. Other code may hand one to a kernel."""
    caller = next(frames_of_program(), None)
    package = caller.f_globals.get("__name__", "").partition(".")[0] if caller else ""
    if not mode.session.questions.is_of_script or package not in _COMPARE_ADDRESSES:
        files.refuse_data("the program asks for a storage or an address")
    storage = mode.session.inputs.proxy(tensor)._value.tensor.storage
    address = _FIRST_ADDRESS + (mode.session.inputs.number_of(storage) << 40)
    return SimpleNamespace(data_ptr=lambda: address, nbytes=lambda: storage.nbytes)


# What copies or pickles a traced tensor's attributes, as `dcp.async_save` does, gets the same answer.
copyreg.pickle(Value, _refused("the data"))


def _dtype_of(item: Any) -> torch.dtype:
    if isinstance(item, Tensor):
        return item.dtype
    with private.dispatch_off():
        return torch.tensor(_SYMBOLIC.get(type(item), item), device="cpu").dtype


def _spell_out(mode: FunctionMode, data: Any, dtype: torch.dtype | None, device: Any) -> Any:
    """A tensor of Python numbers, which may be formulas or tensors of one element."""
    items = private.pytree.tree_leaves(data)
    if any(isinstance(item, Tensor) for item in items):
        dtype = dtype or functools.reduce(torch.promote_types, map(_dtype_of, items))
        return _spell_out(mode, private.pytree.tree_map_only(Tensor, Tensor.item, data), dtype, device)
    has_formulas = any(type(item) in _SYMBOLIC for item in items)
    if has_formulas:
        data = private.pytree.tree_map(lambda item: _SYMBOLIC.get(type(item), item), data)
    with private.dispatch_off():
        real = torch.tensor(data, dtype=dtype, device="cpu")
    device = mode.stand_in("cpu" if device is None else device)
    return mode.session.new_literal(real, device, items if has_formulas else None)


def _unless_array(data: Any) -> Any:
    """A NumPy array becomes a tensor with its layout."""
    return torch.from_numpy(data) if hasattr(data, "__array_interface__") and getattr(data, "ndim", False) else data


def _tensor(
    mode: FunctionMode, data: Any, *, dtype: Any = None, device: Any = None, requires_grad: bool = False, **_: Any
) -> Any:
    if isinstance(data := _unless_array(data), Tensor):
        return _to(mode, data.detach(), device=device, dtype=dtype, copy=True).requires_grad_(requires_grad)
    return _spell_out(mode, data, dtype, device).requires_grad_(requires_grad)


def _as_tensor(mode: FunctionMode, data: Any, dtype: Any = None, device: Any = None) -> Any:
    if isinstance(data := _unless_array(data), Tensor):
        return _to(mode, data, device=device, dtype=dtype)
    return _spell_out(mode, data, dtype, device)


def _asarray(mode: FunctionMode, obj: Any, *, device: Any = None, **kwargs: Any) -> Any:
    if isinstance(obj, torch.UntypedStorage):
        mode.session.remarks.refuse("the program makes a tensor of a storage, as safe_open does: read it beforehand")
    return torch.asarray(obj, device=None if device is None else mode.stand_in(device), **kwargs)


def _new_tensor(
    mode: FunctionMode, tensor: Proxy, data: Any, dtype: Any = None, device: Any = None, **kwargs: Any
) -> Any:
    return _tensor(
        mode, data, dtype=dtype or tensor.dtype, device=tensor.device if device is None else device, **kwargs
    )


def _unpack(mode: FunctionMode, *args: Any) -> Any:
    """Its steps read the batch sizes, and its binding would freeze the length."""
    with private.functions_off():
        return composites.opaque(
            composites.Call(mode.session, torch.ops.aten._pad_packed_sequence.default, None, args, {})
        )


def _with_mode_inside(function: Any, mode: FunctionMode, *args: Any, **kwargs: Any) -> Any:
    """For one of PyTorch's Python functions that asks for the device."""
    with mode:
        return torch.overrides.redispatch_function(function, (), args, kwargs)


# Their C++ compares sizes, but the results are the same either way.
_SETTLED = frozenset((Tensor.__setitem__, Tensor.resize_, Tensor.resize_as_))
# They make tensors of lists on their first operand's device, but a trace would get those as the CPU's.
_SPELL_OUT = frozenset((Tensor.__getitem__, Tensor.__setitem__, torch.unravel_index))
_PARTICULAR = _SETTLED | _SPELL_OUT
_BACKWARD = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)

# A subclass, or a tensor inside a transform, answers these by itself.
_ON_PROXIES: dict[Any, Special] = {
    Tensor.stride: _stride,
    Tensor.storage_offset: lambda _, tensor: tensor._value.offset(),
    Tensor.is_contiguous: _is_contiguous,
    Tensor.contiguous: lambda mode, *args, **kwargs: composites.contiguous(mode.session, *args, **kwargs),
    Tensor.data.__get__: _get_data,
    Tensor.data.__set__: _set_data,
    Tensor.pin_memory: _pin,
    Tensor.is_pinned: _is_pinned,
    Tensor.__deepcopy__: _copy,
    Tensor.__repr__: _repr,
    Tensor.__format__: lambda mode, tensor, spec: (_repr if tensor.dim() else _text)(mode, tensor),
    Tensor.numpy: _array,
    Tensor.__array__: _array,
    Tensor.sparse_mask: lambda _, tensor, mask: sparse.masked(tensor, mask),
}

_SPECIAL: dict[Any, Special] = {
    **_ON_PROXIES,
    Tensor.device.__get__: lambda _, tensor: _device(tensor),
    Tensor.get_device: lambda _, tensor: -1 if _device(tensor).index is None else _device(tensor).index,
    **{
        getattr(Tensor, f"is_{kind}").__get__: lambda _, tensor, kind=kind: _device(tensor).type == kind
        for kind in ("cpu", "cuda", "meta", "mps", "xpu")
    },
    Tensor.to: _to,
    Tensor.cuda: _cuda,
    Tensor.cpu: lambda _, tensor, **kwargs: tensor.to("cpu", **kwargs),
    Tensor.type: _type,
    Tensor.item: _item,
    Tensor.tolist: _tolist,
    **dict.fromkeys(
        (Tensor.__dlpack__, Tensor.__reduce_ex__, Tensor.apply_, Tensor.map_, Tensor.map2_), _refused("the data")
    ),
    Tensor.data_ptr: lambda mode, tensor: _storage(mode, tensor).data_ptr() + tensor.storage_offset() * tensor.itemsize,
    **dict.fromkeys((Tensor.untyped_storage, Tensor.storage), _storage),
    torch._pad_packed_sequence: _unpack,
    # `TransformerEncoder` asks only in order to make nested tensors, which it is kept from in any case.
    torch._nested_tensor_from_mask_left_aligned: lambda *_: True,
    **dict.fromkeys((torch.tensor_split, Tensor.tensor_split), _tensor_split),
    torch.sparse_coo_tensor: _sparse,
    torch.tensor: _tensor,
    torch.as_tensor: _as_tensor,
    torch.asarray: _asarray,
    Tensor.new_tensor: _new_tensor,
    **{
        function: functools.partial(_with_mode_inside, function)
        for function in filter(None, [getattr(torch.nn.functional, "linear_cross_entropy", None)])
    },
    torch.device: lambda _, *args, **kwargs: torch.device(*args, **kwargs),
}


def _apply_custom(cls: Any, *args: Any, **kwargs: Any) -> Any:
    mode = private.current_owner()
    return super(private.CUSTOM_FUNCTION, cls).apply(*(mode.functions.substitute(args) if mode else args), **kwargs)


def _new_parameter(mode: FunctionMode, new: Special, cls: type, data: Any = None, *args: Any, **kwargs: Any) -> Any:
    return new(cls, mode.substitute(data), *args, **kwargs)


# The calls that no mode sees.
PATCHES = [
    patches.handled("functions", torch.nn.Parameter, "__new__", _new_parameter),
    patches.handled("functions", *private.GROUPING, FunctionMode.group_tensors),
    patches.replacing(private.CUSTOM_FUNCTION, "apply", classmethod(_apply_custom)),
    patches.Patch(*private.CHECKPOINT_CHECKS, private.plain_checks),
]
