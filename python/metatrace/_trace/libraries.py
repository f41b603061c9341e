"""The patches of other libraries, where a trace would otherwise leave eager's path or stop."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._core import Error, Unsupported
from . import patches, private
from .locations import frames_outside, line_in
from .numbers import PLAIN
from .proxy import Proxy, is_on_cuda
from .savers import is_traced
from .session import Session
from .state import Snapshot, is_users_code

Function = Callable[..., Any]
# A mask may be of floats.
_MOST_KEPT_FLOATS = 1 << 16


def _lacks_data(session: Session, original: Function, tensor: Any) -> bool:
    """Transformers has a path for any mask, which it takes for tensors that it cannot look at."""
    if type(tensor) is not Proxy or tensor.is_floating_point() or session.questions.has_example(tensor):
        return bool(original(tensor))
    if any("mask" in frame.f_globals.get("__name__", "") for frame in itertools.islice(frames_outside(), 2)):
        session.remarks.assume("the mask has no example data, and is taken to hide something")
    return True


def _positions_expanded(session: Session, original: Function, *args: Any, **kwargs: Any) -> Any:
    """It expands the positions only if the batch is not 1, which would leave a guard for nothing."""
    call = inspect.signature(original).bind(*args, **kwargs)
    positions, embeddings = call.arguments.get("position_ids"), call.arguments.get("inputs_embeds")
    if type(positions) is Proxy and positions.dim() == 2 and embeddings is not None and str(positions.size(0)) == "1":
        call.arguments["position_ids"] = positions.expand(embeddings.size(0), -1)
    return original(*call.args, **call.kwargs)


def _never_done(session: Session, original: Function, criteria: Any, input_ids: Any, *args: Any, **kwargs: Any) -> Any:
    session.remarks.assume("no sequence ends before the most tokens are generated")
    return torch.zeros_like(original(criteria, input_ids, *args, **kwargs))


def _beams_go_on(session: Session, original: Function, *args: Any, **kwargs: Any) -> Any:
    session.remarks.assume("the beam search goes on until the most tokens are generated")
    return ~inspect.signature(original).bind(*args, **kwargs).arguments["next_token_hits_stopping_criteria"].all()


def _really(session: Session, original: Function, *args: Any, **kwargs: Any) -> Any:
    """A data loader draws its order and starts its workers with real numbers, and a file gives real tensors."""
    with private.suspended():
        return original(*args, **kwargs)


def _unless_script(session: Session, original: Function, *args: Any, **kwargs: Any) -> Any:
    """A script has a loader of its own, which reads no weights."""
    return original(*args, **kwargs) if session.questions.is_of_script else _really(session, original, *args, **kwargs)


class _TracedSampler:
    """One that holds traced values draws in the mode, and so not before its first index is asked for."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[Any]:
        yield from self._sampler


def _draws_from_traced(loader: Any, sampler: Any) -> bool:
    """Only a sampler of the program's own is taken to read more of the dataset than its length."""
    outside = Snapshot()
    outside.leave_out(loader.dataset)
    parts = list(outside.add(sampler))
    is_own = any(hasattr(type(part), "__iter__") and is_users_code(type(part).__iter__) for part in parts)
    return any(map(is_traced, Snapshot().add(sampler) if is_own else parts))


def _start_loader(session: Session, original: Function, loader: Any) -> Any:
    """Its workers could not use traced tensors or indices, so a loader that has some is read in this process."""
    name = "sampler" if loader.batch_sampler is None else "batch_sampler"
    sampler = getattr(loader, name)
    changes: dict[str, Any] = {name: _TracedSampler(sampler)} if _draws_from_traced(loader, sampler) else {}
    if changes or (loader.num_workers > 0 and any(map(is_traced, Snapshot().add(loader.dataset)))):
        loader = copy.copy(loader)
        vars(loader).update(changes, num_workers=0, timeout=0, prefetch_factor=None)
    return _really(session, original, loader)


def _next_index(session: Session, original: Function, batches: Any) -> Any:
    is_in_mode = any(type(value) is _TracedSampler for value in vars(batches).values())
    return original(batches) if is_in_mode else _really(session, original, batches)


def _collated(session: Session, original: Function, batch: Any, **options: Any) -> Any:
    """A label may follow from a traced index, and PyTorch collates only Python's own numbers."""
    if (plain := PLAIN.get(type(batch[0]))) and plain in (functions := options.get("collate_fn_map") or {}):
        return functions[plain](batch, **options)
    return original(batch, **options)


def _batch_from_workers(session: Session, original: Function, *args: Any) -> Any:
    """The trace keeps each real tensor that it has seen, so it gets none with floats, or in shared memory."""

    def own(real: torch.Tensor) -> torch.Tensor:
        with private.dispatch_off():
            if not real.is_floating_point() or real.numel() <= _MOST_KEPT_FLOATS:
                return real.clone()
            sizes, strides, dtype = real.shape, real.stride(), real.dtype
        return torch.empty_strided(sizes, strides, dtype=dtype, device="cpu")

    return private.pytree.tree_map_only(torch.Tensor, own, _really(session, original, *args))


def _passes(session: Session, *_: Any) -> None:
    session.remarks.assume("the check passes")


def _first_draw(
    session: Session,
    original: Function,
    tensor: Any,
    mean: float,
    std: float,
    a: float,
    b: float,
    generator: Any = None,
) -> Any:
    """It draws again until no element is out of bounds."""
    session.remarks.assume("the first numbers that trunc_normal_ draws are within its bounds")
    with torch.no_grad():
        tensor.normal_(mean, std, generator=generator)
        if is_on_cuda(tensor):  # Its check leaves blocks in the allocator's cache.
            ((tensor < a) | (tensor > b)).any()
        return tensor


def _extremum(symbolic: Function, session: Session, original: Function, *numbers: Any) -> Any:
    return (symbolic if any(isinstance(number, torch.SymFloat) for number in numbers) else original)(*numbers)


def _has_override(session: Session, original: Function, tensors: Any) -> bool:
    """The fused paths of attention ask this, and take a mode for an override."""
    caller = next(frames_outside())
    if not caller.f_globals.get("__name__", "").startswith("torch.nn.modules."):
        return bool(original(tensors))
    tensors = [tensor for tensor in tensors if tensor is not None]
    if caller.f_code.co_qualname.startswith("TransformerEncoder."):
        if not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)):
            session.remarks.inexact("TransformerEncoder", "eager may drop the padding, in nested tensors")
        return True
    plain = (torch.Tensor, torch.nn.Parameter, Proxy)
    return any(
        type(tensor) not in plain and tensor.__torch_function__ is not private.no_function_override
        for tensor in tensors
    )


def _on_proxy(session: Session, original: Function, tensor: Any, *args: Any) -> Any:
    """No mode sees a transform of `torch.func` wrap its arguments."""
    return original(session.inputs.traced(tensor), *args)


def _batched(session: Session, original: Function, function: Function, *dims: Any, **_: Any) -> Function:
    """`torch.autograd` has an older `vmap` of its own, which takes no symbolic size. It lets None through."""
    session.remarks.inexact("a vectorised derivative", "eager maps it with other operators than torch.vmap's")

    def mapped(*args: Any) -> Any:
        results: Any = None

        def tensors_only(*rows: Any) -> list[torch.Tensor]:
            nonlocal results
            results = function(*rows)
            return [leaf for leaf in private.pytree.tree_leaves(results) if leaf is not None]

        tensors = iter(torch.vmap(tensors_only, *dims)(*args))
        return private.pytree.tree_map_only(torch.Tensor, lambda _: next(tensors), results)

    return mapped


def _forward_jacobian(session: Session, original: Function, function: Function, inputs: Any, *_: Any) -> Any:
    """The same in forward mode, where the older `vmap` alone can make tensors dual."""
    session.remarks.inexact("a vectorised derivative", "eager maps it with other operators than torch.vmap's")
    is_one = isinstance(inputs, torch.Tensor)
    return torch.func.jacfwd(function, 0 if is_one else tuple(range(len(inputs))))(*([inputs] if is_one else inputs))


def _linearized(session: Session, *_: Any, **__: Any) -> Any:
    session.remarks.refuse(
        "torch.func.linearize traces its function with make_fx, which a trace cannot follow: use jvp"
    )


def _has_data_size(session: Session, original: Function, subject: Any) -> bool:
    """PyTorch would look for SymPy's symbols."""
    sizes = subject.shape if isinstance(subject, torch.Tensor) else private.pytree.tree_leaves(subject)
    return any(isinstance(size, torch.SymInt) and not size.node.has_hint() for size in sizes)


def _eagerly(session: Session, original: Function, callback: Any) -> Any:
    """`cond` and the like compile themselves, only to run as they are written."""
    callers = [frame.f_globals.get("__name__", "") for frame in itertools.islice(frames_outside(), 2)]
    if callback and not callers[-1].startswith(("torch._higher_order_ops", "torch.nn.attention")):
        session.remarks.inexact("the torch.compile'd function", "it is traced as it runs in eager")
    return original(callback)


def _with_own_cache_size(session: Session, original: Function, *args: Any, **kwargs: Any) -> Any:
    """timm remembers the L2 cache's size by device, and the next trace may be for another GPU."""
    variables = original.__globals__
    kept, variables["_L2_CACHE_SIZE"] = variables.get("_L2_CACHE_SIZE"), {}
    try:
        return original(*args, **kwargs)
    finally:
        variables["_L2_CACHE_SIZE"] = kept


# A module, a path in it, and what takes the calls. A patch applies only if that path is there.
_HANDLERS: list[tuple[str, str, Function]] = [
    ("transformers.utils.import_utils", "is_fake_tensor", _lacks_data),
    ("transformers.masking_utils", "_preprocess_mask_arguments", _positions_expanded),
    ("transformers.generation.stopping_criteria", "EosTokenCriteria.__call__", _never_done),
    ("transformers.generation.utils", "GenerationMixin._beam_search_has_unfinished_sequences", _beams_go_on),
    ("torch.utils.data.dataloader", "DataLoader._get_iterator", _start_loader),
    ("torch.utils.data.dataloader", "_MultiProcessingDataLoaderIter._next_data", _batch_from_workers),
    ("torch.utils.data.dataloader", "_BaseDataLoaderIter._next_index", _next_index),
    ("torch.utils.data._utils.collate", "collate", _collated),
    ("torch.serialization", "_load", _really),
    ("torch.serialization", "_legacy_load", _really),
    ("safetensors.torch", "load_file", _unless_script),
    ("torch.testing._comparison", "TensorLikePair._compare_values", _passes),
    ("torch.nn.init", "_no_grad_trunc_normal_", _first_draw),
    ("torch.optim._adafactor", "max", functools.partial(_extremum, torch.sym_max)),
    ("torch.optim._adafactor", "min", functools.partial(_extremum, torch.sym_min)),
    ("timm.optim._helpers", "_foreach_chunk_elements", _with_own_cache_size),
    ("torch.overrides", "has_torch_function", _has_override),
    # It would ask cuDNN to move the weights' data.
    ("torch.nn.modules.rnn", "RNNBase.flatten_parameters", lambda *_: None),
    ("torch._functorch.vmap", "_add_batch_dim", _on_proxy),
    ("torch._functorch.eager_transforms", "_wrap_for_grad", _on_proxy),
    ("torch._functorch.eager_transforms", "_wrap_functional_tensor", _on_proxy),
    ("torch._functorch.eager_transforms", "lazy_dynamo_disallow", _linearized),
    ("torch._vmap_internals", "_vmap", _batched),
    ("torch.autograd.functional", "_jacfwd", _forward_jacobian),
    ("torch.nn.attention.flex_attention", "has_free_unbacked_symbols", _has_data_size),
    ("torch._dynamo.eval_frame", "_callback_from_stance", _eagerly),
]


PATCHES = [
    *(patches.handled("session", *entry) for entry in _HANDLERS),
    patches.Patch(*private.COMPILER_STANCE, lambda stance: type(stance)("force_eager")),
]


def refusal_for(error: BaseException) -> Unsupported | None:
    """If the error is PyTorch's, and eager would not have raised it."""
    if private.needs_driver(error):
        return Unsupported(f"{line_in(error)}: this call goes to CUDA itself, which a trace cannot describe")
    if private.is_about_subclassing(error):
        return Unsupported(f"{line_in(error)}: a traced tensor cannot become one of a subclass")
    return None


@contextlib.contextmanager
def refusals_unwrapped() -> Iterator[None]:
    """A library may wrap our error in its own. `torch.distributed.checkpoint`'s is not even an `Exception`."""
    try:
        yield
    except BaseException as error:
        api = sys.modules.get("torch.distributed.checkpoint.api")
        is_of_ranks = api and isinstance(error, api.CheckpointException)
        for cause in [cause for cause, _ in error.failures.values()] if is_of_ranks else [error.__cause__]:  # type: ignore[attr-defined]
            if isinstance(cause, Error) and not isinstance(error, Error):
                raise cause from None
        if refusal := refusal_for(error):
            raise refusal from error
        raise
