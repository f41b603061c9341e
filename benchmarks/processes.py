"""Times a round trip beside torch.multiprocessing, replicas beside new threads, and a sweep on two cores.

PYTHONPATH=python python benchmarks/processes.py [MODEL --input NAME=batch,seq]
"""

import argparse
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.multiprocessing

from metatrace import sharing

ROOT = Path(__file__).resolve().parents[1]
BIN = ROOT / "build/release/bin"
SIDES: dict[str, tuple[Callable[[Any, Any], None], Callable[[Any], Any]]] = {
    "theirs": (lambda connection, value: connection.send(value), lambda connection: connection.recv()),
    "ours": (sharing.send, sharing.recv),
}


def echo(connection: Any, side: str) -> None:
    """It keeps nothing, so each round trip maps the storage anew."""
    send, recv = SIDES[side]
    while (tensor := recv(connection)) is not None:
        send(connection, tensor)
        del tensor


def round_trips() -> None:
    context = torch.multiprocessing.get_context("fork")
    ends = {}
    for side in SIDES:
        ends[side], theirs = context.Pipe()
        context.Process(target=echo, args=(theirs, side), daemon=True).start()

    def microseconds(side: str, tensor: torch.Tensor) -> float:
        send, recv = SIDES[side]
        start = time.perf_counter()
        for _ in range(200):
            send(ends[side], tensor)
            assert recv(ends[side]).data_ptr() == tensor.data_ptr()
        return (time.perf_counter() - start) / 200 * 1e6

    print("| Round trip of a shared tensor | PyTorch | Ours | Ratio |\n|---|--:|--:|--:|")
    for label, count in ("4 KiB", 2**10), ("4 MiB", 2**20), ("1 GiB", 2**28):
        tensors = {"theirs": torch.ones(count).share_memory_(), "ours": sharing.share(torch.ones(count))}
        rounds = [[microseconds(side, tensors[side]) for side in SIDES] for _ in range(7)]
        theirs, ours = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {label} | {theirs:.0f} µs | {ours:.0f} µs | {theirs / ours:.1f} |")
    for side, (send, _) in SIDES.items():
        send(ends[side], None)


def sweep(model: Path, sizes: str, grid: list[str]) -> None:
    def seconds(jobs: int) -> float:
        start = time.perf_counter()
        call: list[Any] = [BIN / "meta-trace", "sweep", model, "--input", sizes, "--format", "csv", f"--jobs={jobs}"]
        subprocess.run([*call, *(f"--grid={axis}" for axis in grid)], check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start

    one, two = map(statistics.median, zip(*[(seconds(1), seconds(2)) for _ in range(7)], strict=True))
    print("\n| Sweep | One core | Two | Ratio |\n|---|--:|--:|--:|")
    print(f"| {model.stem}, `{'` by `'.join(grid)}` | {one:.2f} s | {two:.2f} s | {one / two:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", type=Path, default=ROOT / "examples/tiny_transformer.pt2")
    parser.add_argument("--input", default="tokens=batch,seq")
    parser.add_argument("--grid", nargs="+", default=["batch=1..300", "seq=1..100"])
    options = parser.parse_args()
    round_trips()
    print(flush=True)
    subprocess.run([BIN / "time_replicas"], check=True)
    sweep(options.model, options.input, options.grid)


if __name__ == "__main__":
    main()
