"""PyTorch's `StorageWriter`, on the library's writer."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import os
import threading
import uuid
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.distributed.checkpoint.metadata import Metadata, StorageMeta, TensorStorageMetadata
from torch.distributed.checkpoint.planner import SavePlan, SavePlanner, WriteItem
from torch.distributed.checkpoint.staging import BlockingAsyncStager
from torch.distributed.checkpoint.storage import StorageWriter, WriteResult

from .. import _core
from ._lone_saves import LoneSave, begin_lone_save
from ._shared import AtLocalPath, Description, PathLike, describe, is_plain, local_path, name_of


class FileSystemWriter(AtLocalPath, StorageWriter, BlockingAsyncStager):
    """Takes the arguments of PyTorch's `FileSystemWriter`, and writes what any PyTorch from 2.0 on can read.

    A save that fails or is killed leaves the checkpoint that was there, whole.
    """

    def __init__(
        self,
        path: PathLike,
        single_file_per_rank: bool = True,
        sync_files: bool = True,
        thread_count: int = 1,
        per_thread_copy_ahead: int = 10_000_000,
        cache_staged_state_dict: bool = False,
        overwrite: bool = True,
        _extensions: Sequence[Any] | None = None,
        serialization_format: Any = "torch_save",
    ) -> None:
        BlockingAsyncStager.__init__(self, cache_staged_state_dict=cache_staged_state_dict)
        if getattr(serialization_format, "value", serialization_format) != "torch_save":
            raise _core.Unsupported(
                "PyTorch cannot read a distributed checkpoint in its safetensors mode, so none is written;"
                " `meta-trace checkpoint convert --to safetensors` makes safetensors of any checkpoint"
            )
        transforms = [extension.get_descriptor() for extension in _extensions or ()]
        if transforms not in ([], ["stream.zstd/1"]):
            raise _core.Unsupported(f"the only extension that is known is ZStandard, not {transforms}")
        self.path = local_path(path)
        self.single_file_per_rank = single_file_per_rank
        self.sync_files = sync_files
        self.thread_count = thread_count
        self.per_thread_copy_ahead = per_thread_copy_ahead
        self.overwrite = overwrite
        self.save_id = str(uuid.uuid4())
        self._compress = bool(transforms)
        self._rank = 0
        self._is_coordinator = True
        self._is_coordinated = True
        self._save = LoneSave()
        self._pending: dict[int, _core.PendingSave] = {}
        self._writer()  # Checks the arguments.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pending": {}}

    def reset(self, checkpoint_id: PathLike | None = None) -> None:
        super().reset(checkpoint_id)
        self.save_id = str(uuid.uuid4())

    def storage_meta(self) -> StorageMeta:
        return StorageMeta(checkpoint_id=self.path, save_id=self.save_id)

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        self._is_coordinator = is_coordinator
        self._rank = kwargs.get("rank") or 0
        self._is_coordinated = kwargs.get("use_collectives", True)
        self._save = LoneSave() if self._is_coordinated else begin_lone_save(self.path)

    def prepare_local_plan(self, plan: SavePlan) -> SavePlan:
        return plan

    def prepare_global_plan(self, plans: list[SavePlan]) -> list[SavePlan]:
        """The rank that calls this also calls `finish`, on the same thread."""
        pending = self._pending[threading.get_ident()] = self._writer().prepare(self._rank)
        if pending.replaces and self._is_coordinator:
            warnings.warn(f"The checkpoint in {self.path} will be replaced once the new one is whole.", stacklevel=2)
        return plans

    def write_data(self, plan: SavePlan, planner: SavePlanner) -> torch.futures.Future[list[WriteResult]]:
        has_gpu = torch.cuda.is_initialized()
        streams = _streams_in_use() if has_gpu else []

        def resolve(position: int) -> bytes | tuple[Description, torch.Tensor]:
            item = plan.items[position]
            with contextlib.ExitStack() as stack:
                for stream in streams:
                    stack.enter_context(torch.cuda.stream(stream))
                return _data_of(planner.resolve_data(item), item.index.fqn)

        try:
            places = self._writer().write(self._rank, [_planned(item) for item in plan.items], has_gpu, resolve)
        except BaseException:
            self._pending.pop(threading.get_ident(), None)
            raise
        done: torch.futures.Future[list[WriteResult]] = torch.futures.Future()
        pairs = zip(plan.items, places, strict=True)
        done.set_result([WriteResult(item.index, place[2], place) for item, place in pairs])
        return done

    def finish(self, metadata: Metadata, results: list[list[WriteResult]]) -> None:
        pending = self._pending.pop(threading.get_ident())
        paths = _paths(metadata)
        entries = [(key, paths.get(key, ()), _described(entry)) for key, entry in metadata.state_dict_metadata.items()]
        written = [
            (result.index.fqn, result.index.offset or (), result.index.index or 0, result.storage_data)
            for own in results
            for result in own
        ]
        self._writer().commit(pending, entries, written)
        self._save.after_barrier(functools.partial(self._writer().publish, self._rank))

    def _writer(self) -> _core.CheckpointWriter:
        """It is made anew each time, so that this object can be pickled for a saving process."""
        return _core.CheckpointWriter(
            os.fsencode(self.path),
            file_per_item=not self.single_file_per_rank,
            sync=bool(self.sync_files),
            threads=self.thread_count,
            copy_ahead=self.per_thread_copy_ahead,
            overwrite=bool(self.overwrite),
            compress=self._compress,
            coordinated=bool(self._is_coordinated),
            save_id=self._save.run,
            save_number=self._save.number,
            ranks=self._save.ranks,
        )


def _streams_in_use() -> list[Any]:
    """Current streams belong to a thread, and a worker must see the caller's. That of the current device is last.

    Entering a stream makes a context on its device, so other devices' default streams are left out.
    """
    others = map(torch.cuda.current_stream, range(torch.cuda.device_count()))
    return [stream for stream in others if stream != torch.cuda.default_stream(stream.device)] + [
        torch.cuda.current_stream()
    ]


def _planned(item: WriteItem) -> tuple[str, tuple[str, Sequence[int], Sequence[int]] | None]:
    data = item.tensor_data
    return item.index.fqn, (name_of(data.properties.dtype), data.chunk.offsets, data.chunk.sizes) if data else None


def _data_of(data: io.BytesIO | torch.Tensor, key: str) -> bytes | tuple[Description, torch.Tensor]:
    if isinstance(data, io.BytesIO):
        return data.getvalue()
    if data.is_meta:
        raise _core.InputError(f"{key}: it is on the meta device, and has no data to save")
    tensor = data.detach()
    if not is_plain(tensor):
        # Only its own class knows what it holds.
        archive = io.BytesIO()
        torch.save(tensor.cpu(), archive)
        return archive.getvalue()
    # The library launches no kernel, so it would copy a device tensor's gaps too.
    tensor = tensor.contiguous() if tensor.is_cuda and _core.has_cuda_toolkit() else tensor.cpu()
    return describe(tensor, key), tensor


def _paths(metadata: Metadata) -> Mapping[str, Sequence[str | int]]:
    """Refuses what a planner put in the metadata and the file would lose."""
    paths = metadata.planner_data or {}
    added = vars(metadata).keys() - {field.name for field in dataclasses.fields(Metadata)}
    if not isinstance(paths, Mapping) or not all(isinstance(path, tuple) for path in paths.values()):
        added.add("planner_data")
    if added:
        raise _core.Unsupported(f"the planner keeps data of its own in {sorted(added)}, which cannot be written")
    return paths


def _described(entry: Any) -> Any:
    if not isinstance(entry, TensorStorageMetadata):
        return None
    own = entry.properties
    chunks = [(chunk.offsets, chunk.sizes) for chunk in entry.chunks]
    layout = name_of(own.layout), name_of(own.memory_format)
    return name_of(own.dtype), entry.size, *layout, own.requires_grad, own.pin_memory, chunks
