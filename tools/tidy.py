"""Runs clang-tidy on the checkout's sources that a build folder compiles, leaving out those that passed before.

Sources that are compiled as one unit are checked as one. A pass is remembered under a hash of the tool, the checks, the
unit's flags, and the text of every file of ours that it includes.
No folder's name goes into the hash, so checkouts share what passed.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "metatrace/tidy")


def output_of(*command: str) -> str:
    return subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout


@functools.cache
def tool_and_checks() -> str:
    version = re.findall(r"version \S+", output_of("clang-tidy", "--version"))
    return f"{version}{(ROOT / '.clang-tidy').read_text()}"


@functools.cache
def included_by(path: Path, folders: tuple[Path, ...]) -> set[Path]:
    """Errs on the side of too many: it ignores `#if`, and takes a header from every folder that has its name."""
    names = re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', path.read_text(), re.MULTILINE)
    places = (folder / name for name in names for folder in (path.parent, *folders))
    return {place.resolve() for place in places if place.is_file()}


def mark_of(source: Path, command: list[str]) -> Path:
    """The file whose presence says that `source`, as it is now, has passed."""
    folders = (Path(word[2:]).resolve() for word in command if word.startswith("-I"))
    ours = tuple(folder for folder in folders if folder.is_relative_to(ROOT))
    files, added = set[Path](), {source}
    while added:
        files |= added
        added = {header for path in added for header in included_by(path, ours)} - files
    flags = [word.replace(str(ROOT), "") for word in command if word.startswith(("-D", "-U", "-W", "-std"))]
    texts = [(os.path.relpath(path, ROOT), path.read_text().replace(str(ROOT), "")) for path in sorted(files)]
    return PASSED / hashlib.sha256(repr((tool_and_checks(), flags, texts)).encode()).hexdigest()


def passes(source: Path, mark: Path, build: Path) -> bool:
    done = subprocess.run(["clang-tidy", "--quiet", "-p", build, source], capture_output=True, text=True)
    if done.returncode:
        print(done.stdout + done.stderr, flush=True)
    else:
        mark.touch()
    return not done.returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a configured build folder")
    parser.add_argument("paths", nargs="*", default=["."], help="files or folders of the checkout; all by default")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()

    database = json.loads((options.build / "compile_commands.json").read_text())
    commands = {Path(entry["file"]).resolve(): shlex.split(entry["command"]) for entry in database}
    units = {part: unit for unit in commands for part in (unit, *included_by(unit, ())) if part.suffix == ".cpp"}
    marks = {}
    for name in output_of("git", "ls-files", "--", *options.paths).splitlines():
        if unit := units.get(ROOT / name):
            marks[unit] = mark_of(unit, commands[unit])
        elif name.endswith(".cpp"):
            print(f"clang-tidy: skipped {name}, which this build leaves out")
    if not marks:
        parser.error(f"{options.build} compiles none of those files")

    PASSED.mkdir(parents=True, exist_ok=True)
    changed = [source for source, mark in marks.items() if not mark.exists()]
    with ThreadPoolExecutor(options.jobs) as pool:
        failed = list(pool.map(lambda source: passes(source, marks[source], options.build), changed)).count(False)
    print(f"clang-tidy: {len(marks)} units, {len(marks) - len(changed)} unchanged since they passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
