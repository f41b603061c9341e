"""The rooms of docs/architecture.md, and the spelling of algorithms."""

import re
from pathlib import Path

import pytest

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
    "analysis": {"symbolic", "tensor", "ops", "graph"},
    "render": {"symbolic", "tensor", "ops", "graph", "serialize", "analysis", "formats"},
}
# The parts that are libraries of their own, and what they may use beyond their room's list.
PART_MAY_USE = {
    "analysis/sweep/": {"parallel"},
    "render/checkpoint": {"checkpoint"},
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
            parts = [more for part, more in PART_MAY_USE.items() if part in str(path.relative_to(ROOT))]
            usable = allowed.union({room, "support"}, *parts)
            assert not name.startswith("metatrace/") or name.split("/")[1] in usable, (path, name)
            assert parts or not name.startswith("metatrace/render/checkpoint"), (path, name)


# The library takes an algorithm from LLVM's STLExtras where LLVM 14 has it, and from `std::ranges` otherwise. Code that
# sees no LLVM takes them all from `std::ranges`. range-v3 is for views.
LIBRARY = ("lib", "symbolic", "analysis")
CLIENTS = ("include", "tools", "python/src", "tests", "examples", "benchmarks")

IN_LLVM = re.findall(
    r"\w+",
    """all_of any_of none_of copy copy_if count count_if find find_if find_if_not for_each is_sorted lower_bound
    upper_bound partition_point sort stable_sort transform""",
)
# LLVM 14's `equal` takes no predicate.
IN_RANGES = re.findall(
    r"\w+",
    """adjacent_find binary_search copy_backward copy_n equal fill fill_n generate includes inplace_merge
    is_permutation is_sorted_until lexicographical_compare make_heap max_element merge min_element minmax_element
    mismatch next_permutation nth_element partial_sort pop_heap push_heap replace replace_if reverse set_difference
    set_intersection set_union shuffle""",
)
# C++20 has no range form of the numeric ones. The others would return a `subrange`, which Clang 14 cannot compile.
IN_STD = re.findall(
    r"\w+", "accumulate inner_product iota partial_sum equal_range erase rotate stable_partition unique"
)
SYNONYMS = {"reduce": "accumulate", "erase_value": "erase", "contains": "is_contained"}


def spelling(name, sees_llvm):
    if name in IN_STD:
        return f"std::{name}"
    if sees_llvm and name in (*IN_LLVM, "move", "is_contained"):
        return f"llvm::{name}"
    return f"std::ranges::{name}" if name in (*IN_LLVM, *IN_RANGES, "move") else None


def second_spellings(text, sees_llvm):
    """Pairs of what is written and what should be."""
    found = []
    for space, name in re.findall(r"(?<![\w:])(std::ranges|ranges|std|llvm)::(\w+)\(", text):
        written, wanted = f"{space}::{name}", spelling(SYNONYMS.get(name, name), sees_llvm)
        is_no_algorithm = written in ("std::move", "llvm::reverse")  # A cast and a view.
        if wanted and written != wanted and not is_no_algorithm:
            found.append((written, wanted))
    found += [(header, "no algorithm of range-v3") for header in re.findall(r"range/v3/(?:algorithm|numeric)", text)]
    # LLVM's `erase_if` is for sequences, so maps and sets keep the standard one.
    for container in re.findall(r"std::erase_if\((\w+),", text) if sees_llvm else ():
        if re.search(rf"(vector<.*>|std::string)&? {container}\b", text):
            found.append(("std::erase_if", "llvm::erase_if"))
    return found


@pytest.mark.parametrize("folder", CLIENTS)
def test_only_the_library_includes_llvm(folder):
    """Its headers are not on the others' path, though a machine may have some version of them in /usr/include."""
    assert [(path, name) for path, name in includes(ROOT / folder) if name.startswith("llvm/")] == []


@pytest.mark.parametrize("folder", LIBRARY + CLIENTS)
def test_each_algorithm_has_one_spelling(folder):
    files = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".cpp")]
    assert files
    found = {str(path.relative_to(ROOT)): second_spellings(path.read_text(), folder in LIBRARY) for path in files}
    assert {path: pairs for path, pairs in found.items() if pairs} == {}


@pytest.mark.parametrize(
    ("code", "sees_llvm", "wanted"),
    [
        ("std::sort(a.begin(), a.end());", True, "llvm::sort"),
        ("std::sort(a.begin(), a.end());", False, "std::ranges::sort"),
        ("std::ranges::any_of(a, f)", True, "llvm::any_of"),
        ("ranges::any_of(a, f)", True, "llvm::any_of"),
        ("llvm::equal(a, b)", True, "std::ranges::equal"),
        ("std::reduce(a.begin(), a.end())", True, "std::accumulate"),
        ("std::vector<int> a; std::erase_if(a, f);", True, "llvm::erase_if"),
        ("std::map<int, int> a; std::erase_if(a, f);", True, None),
        ("for (int x : llvm::reverse(a)) llvm::sort(std::move(b));", True, None),
    ],
)
def test_a_second_spelling_is_noticed(code, sees_llvm, wanted):
    assert [pair[1] for pair in second_spellings(code, sees_llvm)] == ([wanted] if wanted else [])
