"""A writer and a reader for `torch.distributed.checkpoint`, and what `meta-trace checkpoint` does.

This imports PyTorch.
"""

from ._questions import Conversion, Diff, Listing, ReadPlan, Verification, convert, diff, list_items, plan, verify
from ._reader import FileSystemReader as FileSystemReader
from ._writer import FileSystemWriter as FileSystemWriter

__all__ = [
    "Conversion",
    "Diff",
    "FileSystemReader",
    "FileSystemWriter",
    "Listing",
    "ReadPlan",
    "Verification",
    "convert",
    "diff",
    "list_items",
    "plan",
    "verify",
]
