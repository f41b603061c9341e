"""Runs random programs on real tensors and on ours, and prints where they differ.

    PYTHONPATH=python python tests/differential/differential.py --count 100000 [--first SEED]

Each program is traced with fixed sizes, and again with symbols. The symbolic graph is then held against eager runs at
other sizes, wherever its guards hold.
"""

import argparse
import collections
import random
import warnings

import random_programs
import torch

import metatrace

FORMULAS = (metatrace.SymInt, metatrace.SymBool)
OTHER_POINTS = 3
OVERLAP = "some elements of the input tensor and the written-to tensor"


class Mismatch(Exception):
    pass


def _at(formula, point):
    return formula.evaluate(**point) if isinstance(formula, FORMULAS) else formula


def _hold(guards, point):
    return all(_at(guard, point) for guard in guards)


def _compare(graph, reals, point):
    with_layout = _hold(graph.layout_guards, point)
    storages = set()
    for number, (output, real) in enumerate(zip(graph.returns, reals, strict=True)):
        ours = graph.values[output.name]
        pairs = {"dtype": (f"torch.{ours.dtype}", str(real.dtype))}
        pairs["sizes"] = [_at(size, point) for size in ours.sizes], list(real.shape)
        if with_layout and real.numel() and len(ours.sizes) == real.dim():
            dims = [dim for dim, size in enumerate(real.shape) if size > 1]
            pairs["strides"] = (
                [_at(step, point) for step in map(ours.strides.__getitem__, dims)],
                [*map(real.stride, dims)],
            )
            pairs["offset"] = _at(ours.offset, point), real.storage_offset()
            pairs["conj and neg"] = (ours.conj, ours.neg), (real.is_conj(), real.is_neg())
            storages.add((ours.storage, real.untyped_storage()._cdata))
            pairs["storage"] = (len(dict(storages)), len({theirs for _, theirs in storages})), (len(storages),) * 2
        for field, (got, want) in pairs.items():
            if got != want:
                raise Mismatch(f"{field} of v{number} at {point}: ours {got}, eager {want}")
    return with_layout


def _writes_a_lone_element(graph, point):
    """Onto itself, which eager may refuse by strides that formulas do not promise."""
    for node in graph.nodes:
        tensors = [value for name in node.inputs if isinstance(value := graph.values[name], metatrace.MetaTensor)]
        storages = [tensor.storage for tensor in tensors if _at(tensor.numel, point) == 1]
        if node.op.split(".")[1].endswith("_") and len(set(storages)) < len(storages):
            return True
    return False


def _trace(program, with_symbols):
    shapes = tuple({dim: n for dim, n in enumerate(entry.sizes) if isinstance(n, str)} for entry in program.inputs)
    arguments = program.arguments(program.example)
    return metatrace.trace(
        lambda values: program(*values), (arguments,), dynamic_shapes=(shapes,) if with_symbols else None
    )


def _arguments(program, graph, point):
    """They have the layouts that the graph takes its inputs to have, which an example of size 1 leaves open."""
    tensors = [graph.values[name] for name in graph.inputs]
    layouts = [[[_at(n, point) for n in dims] for dims in (tensor.sizes, tensor.strides)] for tensor in tensors]
    dtypes = [getattr(torch, entry.dtype) for entry in program.inputs]
    return [torch.empty_strided(*layout, dtype=dtype).fill_(1) for layout, dtype in zip(layouts, dtypes, strict=True)]


def _check_elsewhere(program, graph, point):
    point = {name: size for name, size in point.items() if name in graph.symbols}
    if not all(size >= graph.symbols[name].min for name, size in point.items()) or not _hold(graph.guards, point):
        return "outside the guards"
    try:
        reals = program(*_arguments(program, graph, point))
    except (RuntimeError, IndexError, ValueError) as error:
        if random_programs.NOT_ABOUT_METADATA.search(str(error)) or not _hold(graph.layout_guards, point):
            return "outside the guards"
        if OVERLAP in str(error) and _writes_a_lone_element(graph, point):
            return "accepted at a lone element"
        raise Mismatch(f"the guards hold at {point}, but eager says: {error}") from None
    return "with layouts" if _compare(graph, reals, point) else "sizes alone"


def check(program, rng):
    """Yields what each comparison came to, and raises at the first that fails."""
    for with_symbols in (False, True):
        try:
            graph = _trace(program, with_symbols)
        except metatrace.Unsupported:
            yield "unsupported"
            continue
        except (metatrace.Error, RuntimeError, IndexError, ValueError, TypeError) as error:
            if not program.refusal:
                raise Mismatch(f"refused {'with symbols' if with_symbols else 'as it is'}: {error!r}") from None
            yield "refused by both"
            continue
        if with_symbols and OVERLAP in program.refusal and _writes_a_lone_element(graph, program.example):
            yield "accepted at a lone element"
            continue
        if program.refusal:
            raise Mismatch("accepted, though eager refuses the last line")
        if not _hold(graph.guards, program.example):
            raise Mismatch(f"the guards {graph.guards} exclude the example")
        yield (
            "with layouts"
            if _compare(graph, program(*program.arguments(program.example)), program.example)
            else "sizes alone"
        )
        for _ in range(OTHER_POINTS if with_symbols else 0):
            point = {name: rng.choice([0, 1, 1, 2, 3, 4, 5, size, size]) for name, size in program.example.items()}
            yield _check_elsewhere(program, graph, point)


def run(seeds, totals):
    """Yields a report for each program that differs, and counts the comparisons in `totals`."""
    with warnings.catch_warnings(action="ignore"):
        for seed in seeds:
            program = random_programs.generate(seed)
            try:
                totals.update(check(program, random.Random(seed)))
            except Mismatch as mismatch:
                totals["differ"] += 1
                yield f"seed {seed}, example {program.example}: {mismatch}\n{program}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    options = parser.parse_args()

    torch.set_num_threads(1)
    totals = collections.Counter()
    for report in run(range(options.first, options.first + options.count), totals):
        print(report, flush=True)
    print(f"{options.count} programs. Comparisons:", ", ".join(f"{n} {what}" for what, n in totals.most_common()))
    return int(totals["differ"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())
