"""Runs calls on real tensors, and writes what eager PyTorch answers as `meta-trace call` would."""

import functools
import multiprocessing
import os
import re
import resource
import signal
import warnings

import calls
import torch

# Refusals that hang on tensor data or on the kernels in this build, which no rule can know.
NOT_ABOUT_METADATA = re.compile(
    r"not implemented for|not supported (for|on)|[Uu]nsupported (data ?|d)type|Could not run|can't allocate|bad_alloc"
    r"|ZeroDivisionError|out of bounds|index out of range in self|singular|positive.definite|failed to converge"
    r"|without overflow|[Pp]ivots (given|passed)|weights sum to zero|ones in mask|allocated size does not match"
    r"|rows of lengths|all elements of|multinomial distribution|q values must|cloned_mutable_input|fallback does"
)


def _name(value):
    return str(value).removeprefix("torch.")


def operator(name):
    return functools.reduce(getattr, name.split("."), torch.ops)


def _storages(call):
    """Each is filled for its first tensor: integers with 0, which is a valid index, and the rest at random."""
    needs = {}
    for tensor in calls.tensors(call):
        dtype = getattr(torch, tensor["dtype"])
        nbytes = tensor.get("nbytes", calls.extent(tensor) * dtype.itemsize)
        first, device, most = needs.get(tensor["storage"], (dtype, tensor["device"], 0))
        needs[tensor["storage"]] = first, device, max(most, nbytes)
    storages = {}
    for number, (dtype, device, nbytes) in needs.items():
        data = torch.zeros(nbytes, dtype=torch.uint8, device=device)
        count = nbytes // dtype.itemsize
        if count and (dtype.is_complex or dtype == torch.bool or (dtype.is_floating_point and dtype.itemsize > 1)):
            values = torch.rand(count) < 0.6 if dtype == torch.bool else torch.rand(count) * 0.8 + 0.1
            data[: count * dtype.itemsize].view(dtype).copy_(values)
        storages[number] = data.untyped_storage()
    return storages


def decode(value, storages):
    if isinstance(value, list):
        return [decode(item, storages) for item in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "tensor":
        tensor = torch.empty(0, dtype=getattr(torch, content["dtype"]), device=content["device"])
        tensor.set_(storages[content["storage"]], content["offset"], content["sizes"], content["strides"])
        torch._C._set_conj(tensor, content.get("conj", False))
        torch._C._set_neg(tensor, content.get("neg", False))
        return tensor
    makers = {"float": float, "complex": lambda parts: complex(*map(float, parts)), "device": torch.device}
    return makers[tag](content) if tag in makers else getattr(torch, content)


def arguments(call, storages=None):
    """The positional and the keyword arguments, with real tensors."""
    storages = _storages(call) if storages is None else storages
    return decode(call["args"], storages), {name: decode(value, storages) for name, value in call["kwargs"].items()}


def encode(value, numbers):
    """`numbers` maps storages to their numbers, and gains the new ones."""
    if isinstance(value, (list, tuple)):
        return [encode(item, numbers) for item in value]
    if isinstance(value, torch.Tensor):
        tensor = {
            "dtype": _name(value.dtype),
            "sizes": list(value.shape),
            "strides": list(value.stride()),
            "offset": value.storage_offset(),
            "device": str(value.device),
            "storage": numbers.setdefault(value.untyped_storage(), max(numbers.values(), default=-1) + 1),
        }
        return {"tensor": tensor | {bit: True for bit in ("conj", "neg") if getattr(value, f"is_{bit}")()}}
    if isinstance(value, float):
        return {"float": value if abs(value) < float("inf") else str(value)}
    if isinstance(value, complex):
        return {"complex": [value.real, value.imag]}
    for tag in ("dtype", "device", "layout", "memory_format"):
        if isinstance(value, getattr(torch, tag)):
            return {tag: _name(value)}
    return value


def flatten(result):
    return [leaf for item in result for leaf in flatten(item)] if isinstance(result, (list, tuple)) else [result]


def answer(call):
    """None where eager's refusal says nothing about metadata."""
    storages = _storages(call)
    op = operator(call["op"])
    args, kwargs = arguments(call, storages)
    try:
        with warnings.catch_warnings(action="ignore"):
            result = op(*args, **kwargs)
    except Exception as error:
        return None if NOT_ABOUT_METADATA.search(str(error)) else {"error": str(error) or repr(error)}
    numbers = {storage: number for number, storage in storages.items()}
    return {"out": encode(flatten(result), numbers) if op._schema.returns else []}


def _serve(batch, connection):
    for stream in (1, 2):  # LAPACK prints its complaints.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    torch.set_num_threads(1)
    torch.manual_seed(0)
    for call in batch:
        signal.alarm(20)
        connection.send(answer(call))


def answers(batch):
    """The answer to each call, from a child process, since some illegal calls crash PyTorch. Those answer None."""
    context = multiprocessing.get_context("fork")
    found = []
    while len(found) < len(batch):
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=_serve, args=(batch[len(found) :], theirs))
        child.start()
        theirs.close()
        try:
            while len(found) < len(batch):
                found.append(ours.recv())
        except EOFError:
            found.append(None)
        child.join()
    return found
