"""Times meta-trace beside PyTorch, and beside the floor, on the given .pt2 files, and prints two tables."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent

# Linux charges a child with its parent's peak memory, so a small interpreter starts the command.
MEASURE = """
import os, sys
if (child := os.fork()) == 0:
    os.dup2(os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    os.execv(sys.argv[2], sys.argv[2:])
_, status, usage = os.wait4(child, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Ours:
    """Medians, in CPU seconds and megabytes."""

    command: float
    megabytes: float
    floor: float
    phases: dict[str, float]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def time_ours(model: Path, programs: Path, runs: int, scratch: Path) -> Ours:
    def usage(*command: str | Path) -> list[float]:
        return [*map(float, output_of(sys.executable, "-I", "-S", "-c", MEASURE, scratch / "out", *command).split())]

    dump = (programs / "meta-trace", "dump", model, "--format", "json")
    usages = [usage(*dump) + usage(programs / "time_floor", model)[:1] for _ in range(runs)]
    phases = [json.loads(output_of(programs / "time_phases", model)) for _ in range(runs)]
    if phases[0]["gaps"]:
        sys.exit(f"{model}: some operators have no rule, so the comparison would not be fair")
    seconds, megabytes, floor = map(statistics.median, zip(*usages, strict=True))
    return Ours(seconds, megabytes, floor, {key: statistics.median(run[key] for run in phases) for key in phases[0]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=21, help="of meta-trace; PyTorch runs once")
    parser.add_argument("--bin", type=Path, default=HERE.parent / "build/release/bin")
    options = parser.parse_args()

    print("| Model | Nodes | PyTorch: load | propagation | Ours: command | ratio | propagation | ratio | memory |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    profiles = []
    with tempfile.TemporaryDirectory() as folder:
        for model in options.models:
            theirs = json.loads(output_of(sys.executable, HERE / "time_pytorch.py", model))
            ours = time_ours(model, options.bin, options.runs, Path(folder))
            whole, propagation = theirs["load"] + theirs["propagate"], ours.phases["propagate"]
            print(
                f"| {model.stem} | {ours.phases['nodes']:,.0f} | {theirs['load']:.2f} s | {theirs['propagate']:.2f} s "
                f"| {1e3 * ours.command:.1f} ms | {whole / ours.command:,.0f} "
                f"| {1e3 * propagation:.2f} ms | {theirs['propagate'] / propagation:,.0f} | {ours.megabytes:.0f} MB |",
                flush=True,
            )
            times = [*(ours.phases[phase] for phase in ("start", "rules", "load", "propagate", "render")), ours.floor]
            cells = " | ".join(f"{1e3 * seconds:.1f}" for seconds in times)
            profiles.append(f"| {model.stem} | {cells} | {ours.command / ours.floor:.1f} |")
    print("\n| Milliseconds | Start | Rule table | Load | Propagate | Write JSON | Floor | Command over floor |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|", *profiles, sep="\n")


if __name__ == "__main__":
    main()
