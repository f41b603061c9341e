"""What the writer and the reader both tell the library of paths and tensors."""

from __future__ import annotations

import os
from pathlib import Path

import torch

from .._core import InputError

PathLike = str | os.PathLike[str]
Description = tuple[int, str, tuple[int, ...], tuple[int, ...], bool, bool, int, int]


def is_local(path: PathLike) -> bool:
    return "://" not in os.fspath(path)


def local_path(path: PathLike) -> Path:
    if not is_local(path):
        raise InputError(f"{path} is no path of the file system")
    return Path(path)


class AtLocalPath:
    """What PyTorch asks of both about their place."""

    path: Path

    @property
    def checkpoint_id(self) -> Path:
        return self.path

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: PathLike) -> bool:
        return is_local(checkpoint_id)

    def reset(self, checkpoint_id: PathLike | None = None) -> None:
        if checkpoint_id:
            self.path = local_path(checkpoint_id)


def name_of(constant: object) -> str:
    """`float32` for `torch.float32`."""
    return str(constant).removeprefix("torch.")


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its address, sizes and strides say all about its elements."""
    has_elements = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)
    return has_elements and type(tensor) in (torch.Tensor, torch.nn.Parameter)


def describe(tensor: torch.Tensor, key: str) -> Description:
    """A plain tensor on the CPU or a CUDA device."""
    sizes, strides = tuple(tensor.shape), tensor.stride()
    last = tensor.storage_offset() + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if tensor.numel() and (last + 1) * tensor.element_size() > tensor.untyped_storage().nbytes():
        raise InputError(f"{key}: its storage was freed or shrunk")
    device, stream = (-1, 0)
    if tensor.is_cuda:
        device, stream = tensor.device.index, torch.cuda.current_stream(tensor.device).cuda_stream
    return tensor.data_ptr(), name_of(tensor.dtype), sizes, strides, tensor.is_conj(), tensor.is_neg(), device, stream
