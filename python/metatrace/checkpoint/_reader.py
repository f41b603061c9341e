"""PyTorch's `StorageReader`, on the library's reader."""

from __future__ import annotations

import dataclasses
import io
import os
import pickle
import re
import uuid
import warnings
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint import DefaultLoadPlanner
from torch.distributed.checkpoint import metadata as dcp
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, LoadPlanner, ReadItem
from torch.distributed.checkpoint.planner_helpers import _create_chunk_list
from torch.distributed.checkpoint.storage import StorageReader

from .. import _core
from ._lone_saves import is_one_of_several
from ._shared import AtLocalPath, Description, PathLike, describe, is_plain, local_path


class _Part(NamedTuple):
    """What a rank is about to load."""

    folder: str
    ranks_there: int
    stamp: tuple[str, int] | None
    later_saves: list[str]


class FileSystemReader(AtLocalPath, StorageReader):
    """Takes the arguments of PyTorch's `FileSystemReader`. It also reads `torch.save` and safetensors checkpoints.

    With `weights_only`, a value that is no tensor may hold only what `torch.load(weights_only=True)` allows, so that
    no code from the checkpoint runs. `thread_count` is by default one for each core, up to 8. `one_save` says that the
    files are from one save, where their times or a later, unfinished save put that in doubt.
    """

    def __init__(
        self,
        path: PathLike,
        _extension_registry: Any = None,
        *,
        weights_only: bool = True,
        check_crc: bool = True,
        thread_count: int | None = None,
        one_save: bool = False,
    ) -> None:
        self.path = local_path(path)
        self.weights_only = weights_only
        self.check_crc = check_crc
        self.thread_count = thread_count
        self.one_save = one_save
        self.load_id = str(uuid.uuid4())
        self._opened: tuple[_core.CheckpointReader, dcp.Metadata] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_opened": None}

    def reset(self, checkpoint_id: PathLike | None = None) -> None:
        super().reset(checkpoint_id)
        self.load_id = str(uuid.uuid4())
        self._opened = None

    def read_metadata(self, *args: Any, **kwargs: Any) -> dcp.Metadata:
        rank = kwargs.get("rank")
        self.path.stat()
        if rank is None and not (self.path / ".metadata").exists() and any(self.path.glob("__*.metadata")):
            # PyTorch then asks again, with its rank.
            raise FileNotFoundError(f"{self.path} has no .metadata, since each rank saved on its own")
        # Ranks that load together compare their parts in `prepare_global_plan`.
        reader = _core.CheckpointReader(
            os.fsencode(self.path), rank, self.check_crc, not is_one_of_several(), self.one_save
        )
        for warning in reader.warnings:
            warnings.warn(warning, stacklevel=2)
        entries = []
        for key, path, tensor in reader.entries():
            if tensor and not isinstance(getattr(torch, tensor[0], None), torch.dtype):
                warnings.warn(f"{key} is left out, since this PyTorch has no dtype {tensor[0]}.", stacklevel=2)
            else:
                entries.append((key, path, tensor))
        metadata = dcp.Metadata(
            {key: _tensor_metadata(*tensor) if tensor else dcp.BytesStorageMetadata() for key, _, tensor in entries},
            planner_data={key: tuple(path) for key, path, _ in entries},
            storage_meta=dcp.StorageMeta(checkpoint_id=self.path, load_id=self.load_id),
        )
        self._opened = reader, metadata
        return metadata

    def set_up_storage_reader(self, metadata: dcp.Metadata, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if self._opened is None:
            self.read_metadata(rank=kwargs.get("rank"))

    def prepare_local_plan(self, plan: LoadPlan) -> LoadPlan:
        if self._opened is None:
            return plan
        reader = self._opened[0]
        is_lone = not (self.path / ".metadata").exists()
        ranks_there = sum(1 for _ in self.path.glob("__*.metadata")) if is_lone else 0
        part = _Part(str(self.path.resolve()), ranks_there, reader.stamp, reader.later_saves)
        return dataclasses.replace(plan, storage_data=part)

    def prepare_global_plan(self, plans: list[LoadPlan]) -> list[LoadPlan]:
        """Ranks that saved on their own may each read a part on a disk that the others do not see."""
        firsts: dict[str, tuple[int, _Part]] = {}
        for rank, plan in enumerate(plans if is_one_of_several() else []):
            if not isinstance(part := plan.storage_data, _Part):
                continue
            first, expected = firsts.setdefault("" if 0 < part.ranks_there < len(plans) else part.folder, (rank, part))
            if part.stamp != expected.stamp:
                raise _core.InputError(f"{self.path}: rank {rank}'s part is from another save than rank {first}'s")
            if {*part.later_saves} != {*expected.later_saves}:
                raise _core.InputError(
                    f"{self.path}: only one of ranks {first} and {rank} has begun a later save, so they are out of "
                    "step if one has skipped a save; if the job has just stopped, pass one_save=True"
                )
        return plans

    def read_data(self, plan: LoadPlan, planner: LoadPlanner) -> torch.futures.Future[None]:
        if self._opened is None:
            raise _core.InputError("read_metadata must come before read_data")
        reading = _Reading(*self._opened, planner, self.weights_only)
        reading.check_coverage()
        for item in plan.items:
            if item.type == LoadItemType.BYTE_IO:
                reading.read_value(item)
        reading.read_tensors([item for item in plan.items if item.type != LoadItemType.BYTE_IO], self.thread_count)
        done: torch.futures.Future[None] = torch.futures.Future()
        done.set_result(None)
        return done


def _tensor_metadata(
    dtype: str,
    sizes: list[int],
    layout: str,
    memory_format: str,
    requires_grad: bool,
    pinned: bool,
    chunks: list[tuple[list[int], list[int]]],
) -> dcp.TensorStorageMetadata:
    kinds = getattr(torch, dtype), getattr(torch, layout), requires_grad, getattr(torch, memory_format), pinned
    boxes = [dcp.ChunkStorageMetadata(torch.Size(offsets), torch.Size(lengths)) for offsets, lengths in chunks]
    return dcp.TensorStorageMetadata(dcp.TensorProperties(*kinds), torch.Size(sizes), boxes)


class _Reading:
    """One call of `read_data`."""

    def __init__(
        self, reader: _core.CheckpointReader, metadata: dcp.Metadata, planner: LoadPlanner, weights_only: bool
    ) -> None:
        self._reader = reader
        self._entries = metadata.state_dict_metadata
        self._planner = planner
        self._weights_only = weights_only

    def check_coverage(self) -> None:
        """PyTorch's planner leaves a part that no saved chunk holds as it is, and says nothing."""
        for key, wanted in getattr(self._planner, "state_dict", {}).items():
            entry = self._entries.get(key)
            if not isinstance(entry, dcp.TensorStorageMetadata) or not isinstance(wanted, torch.Tensor):
                continue
            if sum(chunk.sizes.numel() for chunk in entry.chunks) == entry.size.numel():
                self._reader.check_covered(key, [0] * len(entry.size), entry.size)
            elif not hasattr(wanted, "device_mesh") or wanted.device_mesh.get_coordinate() is not None:
                for chunk in _create_chunk_list(wanted):
                    self._reader.check_covered(key, chunk.offsets, chunk.sizes)

    def read_value(self, item: ReadItem) -> None:
        key = item.storage_index.fqn
        archive = io.BytesIO(self._reader.read_archive(key, 0))
        if self._weights_only:
            # The planner unpickles whatever it is given, so it is given what we pickled.
            value, archive = self._load(archive, key), io.BytesIO()
            torch.save(value, archive)
            archive.seek(0)
        self._planner.load_bytes(item, archive)

    def read_tensors(self, items: list[ReadItem], threads: int | None) -> None:
        planner = self._planner
        # Each item's destination, and the tensor that is filled for it.
        pending: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        destinations: list[torch.Tensor] = []
        methods = "resolve_tensor", "commit_tensor", "lookup_tensor", "transform_tensor"
        if all(getattr(type(planner), name, None) is getattr(DefaultLoadPlanner, name) for name in methods):
            destinations = [planner.resolve_tensor(item).detach() for item in items]
        saved = [(item.storage_index, item.storage_offsets, item.lengths) for item in items]
        wanted = [(index.fqn, index.offset, index.index or 0, offsets, lengths) for index, offsets, lengths in saved]
        # Another planner may expect one item at a time, and a copy by PyTorch needs this thread's stream and modes.
        if destinations and all(is_plain(tensor) and tensor.is_cpu for tensor in destinations):
            targets = [describe(tensor, item.dest_index.fqn) for item, tensor in zip(items, destinations, strict=True)]
            torch.autograd.graph.increment_version([tensor for tensor in destinations if not tensor.is_inference()])
            self._reader.read(wanted, targets, threads or 0)
            return

        def target(position: int) -> Description | None:
            item = items[position]
            destination = destinations[position] if destinations else planner.resolve_tensor(item).detach()
            if not is_plain(destination) and self._reader.format == "dcp":
                pending[position] = destination, self._load_with_pytorch(item)
                return None
            is_reachable = is_plain(destination) and destination.is_cpu
            # The library converts the dtype where it can, since `copy_` would let a value overflow.
            saved_dtype = self._entries[item.storage_index.fqn].properties.dtype
            dtype = destination.dtype if is_plain(destination) else saved_dtype
            filled = destination if is_reachable else torch.empty(destination.shape, dtype=dtype, device="cpu")
            pending[position] = destination, filled
            return describe(filled, item.dest_index.fqn)

        def done(position: int) -> None:
            destination, filled = pending.pop(position)
            if filled is not destination:
                destination.copy_(filled)
            elif not destination.is_inference():
                torch.autograd.graph.increment_version(destination)
            planner.commit_tensor(items[position], destination)

        self._reader.read_in_turn(wanted, target, done)

    def _load_with_pytorch(self, item: ReadItem) -> torch.Tensor:
        """For a tensor subclass, which may have been saved as one."""
        index = item.storage_index
        chunks = self._entries[index.fqn].chunks
        position = max(range(len(chunks)), key=lambda i: (chunks[i].offsets == index.offset, chunks[i].sizes.numel()))
        tensor: torch.Tensor = self._load(io.BytesIO(self._reader.read_archive(index.fqn, position)), index.fqn, "cpu")
        for dim, (offset, length) in enumerate(zip(item.storage_offsets, item.lengths, strict=True)):
            if length != tensor.size(dim):
                tensor = tensor.narrow(dim, offset, length)
        return tensor

    def _load(self, archive: io.BytesIO, key: str, device: str | None = None) -> Any:
        try:
            return torch.load(archive, map_location=device, weights_only=self._weights_only)
        except pickle.UnpicklingError as error:
            found = re.search(r"GLOBAL (\S+)", str(error))
            held = found[1] if found else "what torch.load(weights_only=True) does not read"
            raise _core.InputError(
                f"{key}: it holds {held}, so loading it could run code. Allow a class with"
                " torch.serialization.add_safe_globals, or pass weights_only=False if you trust the checkpoint"
            ) from error
