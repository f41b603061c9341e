"""Times checkpoints beside PyTorch: planning a load, saving and loading 2 GB, and the memory of converting 4 GB.

PYTHONPATH=python python benchmarks/checkpoints.py [plan] [files] [convert] [--folder FOLDER]
"""

import argparse
import gc
import os
import pickle
import shutil
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint import metadata as md
from torch.distributed.checkpoint.filesystem import _StorageInfo
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

from metatrace import checkpoint

BIN = Path(__file__).resolve().parents[1] / "build/release/bin"
ROUNDS = 5
ROWS, COLUMNS = 15360, 1024


def seconds(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(runs: dict[str, Callable[[], float]]) -> dict[str, float]:
    """The runs take turns, so that a change in the machine's load meets them all."""
    rounds = [{name: run() for name, run in runs.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(each[name] for each in rounds) for name in runs}


def row_chunks(count: int) -> list[Any]:
    rows = ROWS // count
    return [md.ChunkStorageMetadata(torch.Size([i * rows, 0]), torch.Size([rows, COLUMNS])) for i in range(count)]


def write_metadata(folder: Path, shards: int) -> Path:
    """As PyTorch's own save of 100 tensors by that many ranks would."""
    entries, places = {}, {}
    files = [f"__{rank}_0.distcp" for rank in range(shards)]
    for number in range(100):
        key, chunks = f"model.layers.{number}.weight", row_chunks(shards)
        entries[key] = md.TensorStorageMetadata(md.TensorProperties(), torch.Size([ROWS, COLUMNS]), chunks)
        for rank, chunk in enumerate(chunks):
            places[md.MetadataIndex(key, chunk.offsets, rank)] = _StorageInfo(files[rank], number * 124457, 124457)
    folder.mkdir()
    (folder / ".metadata").write_bytes(pickle.dumps(md.Metadata(entries, {key: (key,) for key in entries}, places)))
    return folder


def plan(folder: Path) -> None:
    small, large = write_metadata(folder / "512", 512), write_metadata(folder / "5120", 5120)
    counts = set()

    def theirs() -> None:
        # One call for all ranks' chunks is PyTorch's fastest way. A call for each rank is far slower.
        entries, wanted = dcp.FileSystemReader(small).read_metadata().state_dict_metadata, row_chunks(384)
        counts.add(sum(len(create_read_items_for_chunk_list(key, entry, wanted)) for key, entry in entries.items()))

    def ours(path: Path, ranks: int) -> float:
        took, items = subprocess.check_output([BIN / "time_planning", path, str(ranks)]).split()
        if (path, ranks) == (small, 384):
            counts.add(int(items))
        return float(took)

    command: list[Any] = [BIN / "meta-trace", "checkpoint", "plan", small, "--ranks", "384"]
    times = medians(
        {
            "theirs": lambda: seconds(theirs),
            "ours": lambda: ours(small, 384),
            "command": lambda: seconds(lambda: subprocess.check_output(command)),
            "ten times the shards": lambda: ours(large, 384),
            "ten times the shards and ranks": lambda: ours(large, 3840),
        }
    )
    assert len(counts) == 1, "the two plans differ"
    report("Read metadata and plan: 100 tensors of 512 shards, onto 384 ranks", times)
    report("The same through `checkpoint plan`", times | {"ours": times["command"]})
    for name in list(times)[3:]:
        print(f"| With {name} | {times[name]:.2f} s | | | |")


def report(title: str, times: dict[str, float]) -> None:
    ours, theirs, plain = times["ours"], times["theirs"], f"{times['plain']:.2f} s" if "plain" in times else ""
    print(f"| {title} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f} | {plain} |")


def files(folder: Path) -> None:
    state = {f"w{number}": torch.rand(1250, 4000) for number in range(100)}
    sides = {"theirs": dcp, "ours": checkpoint}

    def write_plain(sync: bool) -> None:
        (folder / "plain").mkdir()
        with open(folder / "plain/data", "wb", buffering=0) as file:
            for tensor in state.values():
                file.write(tensor.numpy())
            if sync:
                os.fsync(file.fileno())

    def save(name: str, sync: bool) -> float:
        shutil.rmtree(folder / name, ignore_errors=True)
        os.sync()
        # A virtual machine may have given its free memory back, and fetching it again can triple a writer's time.
        torch.ones(4 * 10**9, dtype=torch.uint8)
        if name == "plain":
            return seconds(lambda: write_plain(sync))
        writer = sides[name].FileSystemWriter(folder / name, sync_files=sync)
        return seconds(lambda: dcp.save(state, storage_writer=writer))

    def read_plain() -> None:
        with open(folder / "plain/data", "rb", buffering=0) as file:
            for tensor in state.values():
                file.readinto(tensor.numpy())

    def load(name: str, **options: int) -> float:
        if name == "plain":
            return seconds(read_plain)
        reader = sides[name].FileSystemReader(folder / name, **(options if name == "ours" else {}))
        return seconds(lambda: dcp.load(state, storage_reader=reader))

    names = "theirs", "ours", "plain"
    for sync in False, True:
        report("Save 2 GB" + sync * " and sync", medians({name: partial(save, name, sync) for name in names}))
    report("Load 2 GB from the page cache", medians({name: partial(load, name) for name in names}))
    report("The same on one thread", medians({name: partial(load, name, thread_count=1) for name in names}))


def convert(folder: Path) -> None:
    """One tensor is above 4 GiB, so the zips need their 64-bit fields."""
    source = folder / "0"
    large = torch.randint(256, (43_000, 100_000), dtype=torch.uint8)
    torch.save({"large": large, "after": torch.arange(5)}, source)
    steps = [["dcp", "--ranks", "3:1"], ["safetensors"], ["dcp"], ["torch"]]
    for number, flags in enumerate(steps, 1):
        call: list[Any] = [BIN / "meta-trace", "checkpoint", "convert", source, folder / str(number), "--to", *flags]
        done = subprocess.run(["/usr/bin/time", "-f", "%M %e", *call], capture_output=True, text=True, check=True)
        kilobytes, took = done.stderr.split()
        print(f"| Convert 4.3 GB `--to {' '.join(flags)}` | {took} s, in {int(kilobytes) / 1000:.0f} MB | | | |")
        shutil.rmtree(source) if source.is_dir() else source.unlink()
        source = folder / str(number)
    loaded = torch.load(source, mmap=True)
    assert torch.equal(loaded["large"], large) and loaded["after"].tolist() == [0, 1, 2, 3, 4]


def main() -> None:
    parts = {"plan": plan, "files": files, "convert": convert}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--folder", help="where the files go")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| Task | Ours | PyTorch | Ratio | A plain write or read |\n|---|--:|--:|--:|--:|")
    for name in arguments.parts:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
