"""A writer and a reader for `torch.distributed.checkpoint.save`, `async_save` and `load`. This imports PyTorch."""

from ._reader import FileSystemReader as FileSystemReader
from ._writer import FileSystemWriter as FileSystemWriter

__all__ = ["FileSystemReader", "FileSystemWriter"]
