"""What the commands under `meta-trace checkpoint` do. Each keyword is the option of that name."""

from __future__ import annotations

import os
from collections.abc import Iterable

from .. import _core
from .._reports import Rendered, Report, truth_of, warn
from ._shared import PathLike, local_path

# One pattern for keys, or several.
Patterns = str | Iterable[str]


class Listing(Report, _core.Listing):
    """`tensors` has each tensor by key, and `bytes_items` the keys of the other values."""


class Diff(Report, _core.Diff):
    """The report is true if the checkpoints are the same. If `is_same` is None, testing it raises Unsupported."""

    def __bool__(self) -> bool:
        return truth_of(self.is_same, "they are the same", self.why_unknown)


class Verification(Report, _core.Verification):
    """The report is true if the checkpoint is whole. If `is_whole` is None, testing it raises Unsupported."""

    def __bool__(self) -> bool:
        return truth_of(self.is_whole, "it is whole", self.why_unknown)


class ReadPlan(Report, _core.ReadPlan):
    """`ranks` has what each would read."""


class Conversion(Report, _core.Conversion):
    """What was written."""


def _patterns(given: Patterns) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _source(
    path: PathLike, one_save: bool, lowest_rank: Patterns = (), source_ranks: int | None = None
) -> _core.CheckpointSource:
    local_path(path)
    return _core.CheckpointSource(os.fsencode(path), source_ranks, _patterns(lowest_rank), one_save)


def _warned(answer: tuple[Rendered, tuple[str, ...]]) -> Rendered:
    warn(answer[1], stacklevel=4)
    return answer[0]


def list_items(
    path: PathLike,
    *,
    sha256: bool = False,
    flat: bool = False,
    depth: int = 0,
    lowest_rank: Patterns = (),
    one_save: bool = False,
) -> Listing:
    """The keys, dtypes and sizes. Tensor data is read only for `sha256`. `flat` and `depth` shape the text."""
    return Listing(_warned(_source(path, one_save, lowest_rank).list_items(sha256, flat, max(depth, 0))))


def diff(
    first: PathLike,
    second: PathLike,
    *,
    metadata_only: bool = False,
    lowest_rank: Patterns = (),
    one_save: bool = False,
) -> Diff:
    """Compares keys, dtypes, sizes and data. Formats, sharding and strides make no difference."""
    patterns = _patterns(lowest_rank)
    other = _source(second, one_save, patterns)
    return Diff(_warned(_source(first, one_save, patterns).diff(other, not metadata_only)))


def verify(
    path: PathLike, *, source_ranks: int | None = None, lowest_rank: Patterns = (), one_save: bool = False
) -> Verification:
    """Looks for missing and short files, chunks that overlap or leave gaps, ranks that disagree, and CRCs that fail."""
    return Verification(_warned(_source(path, one_save, lowest_rank, source_ranks).verify()))


def plan(path: PathLike, ranks: int | str, *, one_save: bool = False) -> ReadPlan:
    """What each rank of a new mesh, such as `24` or `"4:replicate,8"`, would read."""
    return ReadPlan(_warned(_source(path, one_save).plan(str(ranks))))


def convert(
    path: PathLike,
    destination: PathLike,
    *,
    to: str,
    ranks: int | str = 1,
    only: Patterns = (),
    exclude: Patterns = (),
    strip_prefix: str = "",
    dtype: object = None,
    cast: Patterns = (),
    no_cast: Patterns = (),
    shard_size: int | str | None = None,
    tensors_only: bool = False,
    overwrite: bool = False,
    source_ranks: int | None = None,
    lowest_rank: Patterns = (),
    one_save: bool = False,
) -> Conversion:
    """Writes a checkpoint as `dcp`, `torch` or `safetensors`. After a failure, the destination is as it was."""
    local_path(destination)
    answer = _source(path, one_save, lowest_rank, source_ranks).convert(
        destination=os.fsencode(destination),
        to=to,
        ranks=str(ranks),
        only=_patterns(only),
        exclude=_patterns(exclude),
        strip_prefix=strip_prefix,
        dtype=None if dtype is None else str(dtype),
        cast=_patterns(cast),
        no_cast=_patterns(no_cast),
        shard_size=None if shard_size is None else str(shard_size),
        tensors_only=tensors_only,
        overwrite=overwrite,
    )
    return Conversion(_warned(answer))
