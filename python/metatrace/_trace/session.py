"""One trace's dispatch mode: every operator call that gets past autograd becomes a node here."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from .._core import MOST_KNOWN_ELEMENTS, Arg, Recorder, SymNode, Target, Unsupported, Value
from .._literals import literal
from .._rules import as_returned, grouped
from . import backends, in_place, numbers, private, twins
from .arrays import Arrays
from .benchmarks import Benchmarks
from .data import Branches, Questions
from .inputs import Inputs, check_strided
from .locations import Locations
from .proxy import Proxy, refresh, tensors_in, wrap
from .remarks import Remarks
from .signature import Signature, signature_of
from .sources import Source
from .state import Snapshot

aten = torch.ops.aten
Keywords = dict[str, Any]
_ONLY_PROXIES = (Proxy,)
_VIEW, _ADD, _LINEAR = aten.view.default, aten.add.Tensor, aten.linear.default
_SYMBOLIC = frozenset((*numbers.PLAIN, torch.SymInt, torch.SymFloat, torch.SymBool))


class Session(private.DispatchMode):
    def __init__(
        self,
        target: Target,
        branches: Branches,
        fallback: Callable[[Session, private.Operator, Sequence[Any], Keywords, Unsupported], Any],
        snapshot: Snapshot,
    ):
        super().__init__()
        self.locations = Locations(lambda: self.recorder.value_count)
        self.recorder: Recorder = Recorder(
            target,
            torch.get_num_threads(),
            self.locations.source,
            self._adapt,
            numbers.from_node,
            numbers.bare_size,
            self._settle,
        )
        self.inputs = Inputs(self.recorder, snapshot.replace, lambda *args: self.arrays.add_input(*args))
        self.remarks = Remarks(self.recorder)
        self.questions = Questions(self.recorder, self.inputs, self.remarks, self.locations, branches)
        self.arrays: Arrays = Arrays(self.inputs, self.questions, self.remarks, snapshot)
        # The function mode, once there is one.
        self.functions: Any = None
        # The composite operator whose steps PyTorch is making.
        self.opened: private.Operator | None = None
        # The program is meant for one, whatever this machine has.
        self.has_gpu = False
        # Calls are inferred, but add no node.
        self.is_previewing = False
        # The next `detach` is the program's, and not one of the shallow copies that autograd makes for itself.
        self.expects_detach = False
        self._benchmarks = Benchmarks(self.call)
        # The tensor on whose device PyTorch's own code makes tensors of lists, if any.
        self.owner_of_literals: torch.Tensor | None = None
        self._fallback = fallback
        self._carried: Value | None = None
        self._captured: dict[int, Proxy] | None = None
        self._default_dtype = torch.float32
        self.recorder.read_directly(Proxy)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Keywords | None = None) -> Any:
        if types and types != _ONLY_PROXIES and (op.namespace == "prim" or not all(map(_is_plain, types))):
            return NotImplemented  # A subclass runs first, and calls operators on the tensors that it wraps.
        with private.functions_off():
            if answer := _ANSWERS_BY_ID.get(key := id(op)):
                result = answer(self, *args, **(kwargs or {}))
            elif self._carried is not None:
                result, self._carried = wrap(self._carried), None
            else:
                if op is _VIEW and self.recorder.is_decomposing:
                    op = self._view_or_reshape(args[0])
                if kwargs and "dtype" in kwargs and self.locations.is_in_backward:
                    kwargs = backends.with_cudas_accumulator(args, kwargs)
                try:
                    result = self.record(op, args, kwargs or {})
                except Unsupported as error:
                    if self.recorder.last_error and op.namespace != "profiler":
                        raise
                    result = self._fallback(self, op, args, kwargs or {}, error.with_traceback(None))
                else:
                    if key in in_place.NAMES and not self.is_previewing:
                        self._offer_in_place(op, args[0], result)
            if self.questions.is_of_script and not self.is_previewing:
                self._advance_allocator(op, args)
            if torch.is_inference_mode_enabled() and signature_of(op).returns_view and not args[0].is_inference():
                # A view of an ordinary tensor is an ordinary one, even here.
                with torch.inference_mode(False):
                    return private.pytree.tree_map_only(Proxy, lambda view: wrap(view._value), result)
            return result

    def _advance_allocator(self, op: private.Operator, args: Sequence[Any]) -> None:
        try:
            self.recorder.advance_allocator()
        except torch.OutOfMemoryError as error:
            if private.has_python_kernel(signature_of(op).name):
                vars(error)["_operands"] = args
            raise

    def record(self, op: private.Operator, args: Sequence[Any], kwargs: Keywords) -> Any:
        """Adds a node, unseen by autograd, and returns what the operator does."""
        signature = signature_of(op)
        if self.arrays.shared:
            self.arrays.check_unchanged(args, kwargs)
        if signature.asks_data and (answer := self.questions.proved(op, args)) is not None:
            return bool(answer) if signature.is_plain[0] else answer
        if backends.may_use_cudnn(signature.name) and not torch.backends.cudnn.enabled:
            args = backends.without_cudnn(signature.name, args, self.call, self.remarks)
        if not self.questions.is_of_script or self.is_previewing:
            flat = self.call(signature.name, args, kwargs)
        else:
            flat = self._benchmarks.call(signature.name, args, kwargs)
            if self.recorder.has_new_symbols:
                return private.pytree.tree_map(self._as_in_example, self._results(signature, flat, args, kwargs))
        if self.locations.is_in_backward and not self.is_previewing:
            self.locations.calls_of_node.append(op)
        if signature.is_one_tensor:
            return _wrap(flat[0])
        if self.arrays.shared and signature.writes_data and not self.is_previewing:
            self.arrays.write_through(tensors_in(args[:1], kwargs))
        if signature.is_in_place and args:
            self._rebind(args[0], flat[0], may_resize=False)
            return args[0]
        return self._results(signature, flat, args, kwargs)

    def call(self, op: str, args: Sequence[Any], kwargs: Keywords) -> list[Any]:
        if self.is_previewing:
            return self.preview(op, args, kwargs)
        self.place()
        return self.recorder.call(op, tuple(args), kwargs)

    def catch_up(self) -> None:
        """Before a script goes on, since a call that eager may make in place has yet to run out of memory."""
        if not (self.locations.is_in_backward or self.opened or self.is_previewing):
            self.recorder.catch_up()

    def preview(self, op: str, args: Sequence[Any], kwargs: Keywords) -> list[Any]:
        self.place()
        return self.recorder.preview(op, tuple(args), kwargs)

    def place(self) -> None:
        is_grad_enabled = torch.is_grad_enabled()
        module, source, stream = self.locations.here(is_grad_enabled)
        self.recorder.place(module, source, stream, is_grad_enabled)
        if self.has_gpu and torch.are_deterministic_algorithms_enabled():
            self.remarks.inexact("the kernels", "PyTorch picks others for determinism", "any line")
        if torch.get_default_dtype() is not self._default_dtype:
            self._default_dtype = torch.get_default_dtype()
            self.recorder.set_default_dtype(literal(self._default_dtype))

    def _results(self, signature: Signature, flat: list[Any], args: Sequence[Any], kwargs: Keywords) -> Any:
        results = grouped(flat, signature.is_list)
        for index, result in enumerate(results):
            if (position := signature.written[index]) is not None:
                results[index] = written = signature.argument(position, args, kwargs)
                self._rebind(written, result, signature.may_resize)
            elif signature.is_list[index]:
                results[index] = [_wrap(item) for item in result]
            elif signature.is_plain[index] and type(result) in _SYMBOLIC:
                results[index] = numbers.PLAIN[type(result)](result)
            else:
                results[index] = _wrap(result)
        return as_returned(results)

    def _as_in_example(self, result: Any) -> Any:
        """A script's data is the real data, so a size or an integer that follows from it is what it is."""
        if type(result) is not Proxy:
            return numbers.PLAIN[type(result)](result) if self.questions.has_example_of(result) else result
        sizes = [size for size in result.shape if type(size) is not int]
        if sizes and all(map(self.questions.has_example_of, sizes)):
            refresh(result, is_frozen=True)
        return result

    def carry(self, value: Value, op: private.Operator, *args: Any) -> Proxy:
        """Hands the program a value that is recorded already. Autograd takes it for the result of `op`."""
        self._carried = value
        try:
            return op(*args)  # type: ignore[no-any-return]
        finally:
            self._carried = None

    def new_literal(self, real: torch.Tensor, device: Any, elements: list[Any] | None = None) -> Proxy:
        """A tensor that the program has spelt out. `elements` may hold formulas."""
        if elements is None or real.numel() > MOST_KNOWN_ELEMENTS:
            elements = _elements_of(real)
        options = {"dtype": real.dtype, "device": device}
        (value,) = self.call("metatrace.literal.default", (elements, real.shape), options)
        if len(elements) != real.numel():
            self.inputs.sources[value.id] = Source("", real, is_parameter=False)
        return wrap(value)

    def run_python(self, kernel: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """From below autograd, follows a kernel that is written in PyTorch's operators."""
        with private.functions_on(), self, self.functions, torch.no_grad():
            return kernel(*args, **kwargs)

    @contextlib.contextmanager
    def capturing(self) -> Iterator[dict[int, Proxy]]:
        """Previews calls, and collects the tensors of the graph that they take."""
        outer, self._captured = self._captured, {}
        self.recorder.read_directly(None)
        try:
            with self.previewing():
                yield self._captured
        finally:
            self._captured = outer
            self.recorder.read_directly(Proxy if outer is None else None)

    @contextlib.contextmanager
    def unrecorded(self) -> Iterator[None]:
        """For calls whose results are thrown away."""
        self.recorder.is_unrecorded = True
        try:
            with self.previewing():
                yield
        finally:
            self.recorder.is_unrecorded = False

    @contextlib.contextmanager
    def previewing(self) -> Iterator[None]:
        earlier, self.is_previewing = self.is_previewing, True
        try:
            yield
        finally:
            self.is_previewing = earlier

    @contextlib.contextmanager
    def sizes_settled(self, are_settled: bool) -> Iterator[None]:
        """While they are, a branch in PyTorch's C++ only picks among operators with the same results."""
        earlier, self.recorder.are_sizes_settled = self.recorder.are_sizes_settled, are_settled
        try:
            yield
        finally:
            self.recorder.are_sizes_settled = earlier

    def _settle(self, node: SymNode, what: str) -> tuple[Any, str | None]:
        with private.functions_off():
            return self.questions.settle(node, what)

    def _offer_in_place(self, op: private.Operator, operand: Any, result: Proxy) -> None:
        if type(operand) is not Proxy or operand._may_be_view:
            return
        if self.opened is _LINEAR and op is _ADD:
            if private.is_in_forward_mode():
                # This may also be a sum of tangents, which is never in place.
                self.remarks.overcount("a sum in linear is counted as a copy, which eager may make in place")
            else:
                self.recorder.offer_in_place(operand._value, result._value, in_place.NAMES[id(op)], True)
        elif self.locations.is_in_backward and self.recorder.are_sizes_settled:
            in_place.offer_in_backward(self.recorder, self.locations, op, operand._value, result._value)

    def _view_or_reshape(self, tensor: torch.Tensor) -> private.Operator:
        """PyTorch's own steps take a view only where they have seen that there is one, and copy at other sizes."""
        is_safe = self.inputs.proxy(tensor)._value.is_surely_contiguous(literal(torch.contiguous_format))
        return _VIEW if is_safe else aten.reshape.default

    def _rebind(self, tensor: torch.Tensor, value: Value, may_resize: bool) -> None:
        if self.is_previewing and value.is_same_tensor(self.inputs.proxy(tensor)._value):
            return
        proxy = tensor if type(tensor) is Proxy else self.inputs.proxy(tensor)
        is_changed = may_resize and not value.is_same_tensor(proxy._value)
        proxy._value, proxy._has_grad = value, value.requires_grad
        if may_resize:
            refresh(proxy)
        if is_changed:
            twins.share_shape(proxy)

    def _adapt(self, arg: Any) -> Value | SymNode | Arg | None:
        if type(arg) in _SYMBOLIC:
            return arg.node  # type: ignore[no-any-return]
        if type(arg) is Proxy or isinstance(arg, torch.Tensor):
            proxy = arg if type(arg) is Proxy else self.inputs.proxy(arg)
            # `matmul` looks at a weight's flag even without gradients.
            is_stale = proxy.requires_grad != proxy._has_grad and not self.is_previewing
            if is_stale and (torch.is_grad_enabled() or private.is_marked_parameter(proxy)):
                self._follow_requires_grad(proxy)
            if self._captured is not None and proxy._value.id >= 0:
                self._captured[id(proxy)] = proxy
            return proxy._value
        if isinstance(arg, torch.device):
            return literal(self.inputs.resolve(arg))
        if isinstance(arg, torch.dtype | torch.layout | torch.memory_format):
            check_strided(arg)
            return literal(arg)
        if isinstance(arg, torch.Generator):
            return None
        raise Unsupported(f"an operator's argument of type {type(arg).__name__} cannot be recorded")

    def _follow_requires_grad(self, proxy: Proxy) -> None:
        """The program sets this flag without any operator, and so do custom autograd functions."""
        op = "aten.requires_grad_.default" if proxy.requires_grad else "aten.detach.default"
        (proxy._value,) = self.recorder.call(op, (proxy._value,), {})
        proxy._has_grad = proxy.requires_grad

    # PyTorch's own questions, and other calls that are no plain nodes.

    def _detach(self, tensor: torch.Tensor) -> Proxy:
        if self.expects_detach:
            self.expects_detach = False
            return wrap(self.call("aten.detach.default", (tensor,), {})[0])
        return wrap(self.inputs.proxy(tensor)._value)

    def _lift(self, tensor: torch.Tensor) -> Any:
        if type(tensor) is Proxy:
            return tensor
        if tensor.untyped_storage().resizable():
            owner = self.owner_of_literals
            return self.new_literal(tensor, owner.device if owner is not None and tensor.dim() else tensor.device)
        # It borrows its memory and its layout, as from a NumPy array.
        elements = [] if tensor.is_complex() else _elements_of(tensor)
        return self.inputs.add(tensor, "constant", "", is_moved=False, elements=elements)

    def _zero_tangent(self, sizes: Sequence[Any], **options: Any) -> Any:
        """Eager's takes no memory, and skips the arithmetic. PyTorch reads that of a Python number as a number."""
        self.remarks.overcount("a tangent of zeros is counted, which eager leaves out")
        zeros = self.record(aten.zeros.default, (sizes,), options)
        if sizes:
            return zeros
        with private.dispatch_off():
            return self.inputs.stand_for(torch.zeros((), dtype=zeros.dtype, device="cpu"), zeros)

    def _new_tangent(self, tensor: Proxy, other: Proxy, *, self_num_batch_dims: int = 0) -> Proxy:
        """Zeros that are laid out as `other` is, after the batch dimensions of `tensor`."""
        value, batch = self.inputs.proxy(other)._value, list(tensor.shape[:self_num_batch_dims])
        length = (
            other.storage_offset()
            + 1
            + sum((size - 1) * stride for size, stride in zip(other.shape, value.strides(False), strict=True))
        )
        (zeros,) = self.call("aten.new_zeros.default", (tensor, [*batch, length]), {})
        strides = [*zeros.strides(False)[:-1], *value.strides(False)]
        return wrap(
            self.call("aten.as_strided.default", (zeros, [*batch, *other.shape], strides, other.storage_offset()), {})[
                0
            ]
        )

    def _is_contiguous(self, proxy: Proxy, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
        return proxy._value.is_contiguous(literal(memory_format), False)


def _is_plain(kind: type) -> bool:
    return kind is Proxy or private.is_fake_type(kind)


def _elements_of(real: torch.Tensor) -> list[Any]:
    with private.dispatch_off():
        return real.flatten().tolist() if real.numel() <= MOST_KNOWN_ELEMENTS else []


def _wrap(result: Any) -> Any:
    return wrap(result) if type(result) is Value else result


def _answer_about_dtypes(op: private.Operator, _: Session, *args: Any) -> Any:
    return private.run_composite(op, *args)


_ANSWERS: dict[private.Operator, Callable[..., Any]] = {
    **{
        (op := getattr(packet, overload)): partial(_answer_about_dtypes, op)
        for packet in (aten.promote_types, aten.result_type, aten.can_cast)
        for overload in packet.overloads()
    },
    aten.detach.default: Session._detach,
    aten._new_zeros_with_same_feature_meta.default: Session._new_tangent,
    aten._has_same_storage_numel.default: lambda session, a, b: session.inputs.proxy(a)._value.has_storage_like(
        session.inputs.proxy(b)._value
    ),
    aten._efficientzerotensor.default: Session._zero_tangent,
    aten.lift_fresh.default: Session._lift,
    aten.is_contiguous.default: Session._is_contiguous,
    aten.is_contiguous.memory_format: Session._is_contiguous,
    aten.sym_is_contiguous.default: Session._is_contiguous,
    aten.size.default: lambda _, proxy: [int(size) for size in proxy.shape],
    aten.sym_stride.default: lambda _, proxy: list(proxy._value.strides(False)),
    aten.stride.default: lambda _, proxy: [int(stride) for stride in proxy._value.strides(False)],
    aten.is_non_overlapping_and_dense.default: lambda _, proxy: proxy._value.is_dense(),
    aten.is_strides_like_format.default: lambda _, proxy, form: proxy._value.has_strides_like(literal(form)),
}
# An operator hashes in Python, which is slow.
_ANSWERS_BY_ID = {id(op): answer for op, answer in _ANSWERS.items()}
