"""The rooms of docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

MAY_USE = {
    "support": set(),
    "symbolic": set(),
    "tensor": {"symbolic"},
    "ops": {"symbolic", "tensor"},
    "graph": {"symbolic", "tensor", "ops"},
    "cuda": set(),
    "convert": {"symbolic", "tensor", "cuda"},
    "formats": {"symbolic", "tensor"},
    "parallel": {"symbolic", "tensor", "cuda"},
    "sharing": {"symbolic", "tensor", "cuda", "convert", "parallel", "formats"},
    "checkpoint": {"symbolic", "tensor", "cuda", "convert", "parallel", "formats"},
    "frontends": {"symbolic", "tensor", "ops", "graph", "formats", "serialize"},
    "serialize": {"symbolic", "tensor", "ops", "graph", "formats"},
    "analysis": {"symbolic", "tensor", "ops", "graph", "parallel"},
    "render": {"symbolic", "tensor", "ops", "graph", "serialize", "analysis", "formats", "checkpoint"},
}


def includes(folder):
    files = [path for path in folder.rglob("*") if path.suffix in (".h", ".cpp")]
    assert files, folder
    return {(path, name) for path in files for name in re.findall(r'#include [<"](.+)[>"]', path.read_text())}


def test_public_headers_include_only_the_standard_library_and_fmt():
    for path, name in includes(ROOT / "include"):
        assert name.startswith("metatrace/") or name == "fmt/core.h" or re.fullmatch(r"[a-z_]+", name), (path, name)


def test_public_headers_include_no_internal_one():
    for path, name in includes(ROOT / "include"):
        assert not name.startswith("metatrace/") or (ROOT / "include" / name).exists(), (path, name)


def test_dependencies_point_one_way():
    assert {folder.name for folder in (ROOT / "include/metatrace").iterdir()} == MAY_USE.keys()
    for room, allowed in MAY_USE.items():
        sources = ROOT / room if room in ("symbolic", "analysis") else ROOT / "lib" / room
        folders = [sources, ROOT / "include/metatrace" / room, *ROOT.glob(f"lib/internal/metatrace/{room}")]
        for path, name in set().union(*map(includes, folders)):
            assert not name.startswith("metatrace/") or name.split("/")[1] in allowed | {room, "support"}, (path, name)
