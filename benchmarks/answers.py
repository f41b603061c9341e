"""Times `memory` and `fit` beside `dump` on one language model, and prints a table."""

import argparse
import json
import resource
import statistics
import subprocess
import tempfile
from pathlib import Path


def cpu_seconds(*command: str | Path) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryFile() as output:
        subprocess.run(command, stdout=output, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--budget", default="4TiB")
    parser.add_argument("--runs", type=int, default=21)
    parser.add_argument("--bin", type=Path, default=Path(__file__).resolve().parents[1] / "build/release/bin")
    options = parser.parse_args()

    dump = subprocess.check_output([options.bin / "meta-trace", "dump", options.model, "--format", "json"])
    sizes = f"{json.loads(dump)['inputs'][0]}=batch,4096"
    commands = {
        "`dump --format json`": ("dump", "--format", "json"),
        "`memory`": ("memory",),
        "`fit`, one symbol": ("fit", "--budget", options.budget, "--input", sizes),
        "`fit`, every symbol": ("fit", "--budget", options.budget),
    }
    rounds = [
        [cpu_seconds(options.bin / "meta-trace", name, options.model, *rest) for name, *rest in commands.values()]
        for _ in range(options.runs)
    ]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    print(f"| Command, on {options.model.stem} | Time | Ratio to `dump` |\n|---|--:|--:|")
    for label, seconds in zip(commands, medians, strict=True):
        print(f"| {label} | {1e3 * seconds:.0f} ms | {seconds / medians[0]:.2f} |")


if __name__ == "__main__":
    main()
