"""Holds one small model against ONNX Runtime at many sizes, 0 and 1 among them.

A line of a table is an expression for `graphs.build`, and after `#` any of these words:
  data      a size may depend on data
  narrow    the guards may fail at sizes that run
  lenient   the runtime may fail where the guards hold
  strict    sizes that run may be refused
  `a=2,4`   the sizes to try for a name
"""

import itertools
import json
import random
import re
from pathlib import Path

import numpy as np
import onnx
from graphs import build
from runtime import Observer, Point, depends_on_data, random_feeds

import metatrace

SIZES = (0, 1, 2, 3, 4, 6, 7, 12)
MOST_POINTS = 40


def lines_of(table):
    lines = (Path(__file__).parent / "tables" / table).read_text().replace("\n    ", " ").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def points_of(model, options):
    dims = [dim.dim_param for info in model.graph.input for dim in info.type.tensor_type.shape.dim]
    names = sorted(set(re.findall(r"[a-z]\w*", " ".join(dims))))
    chosen = dict(option.split("=") for option in options if "=" in option)
    choices = [list(map(int, chosen[name].split(","))) if name in chosen else SIZES for name in names]
    points = list(itertools.product(*choices))
    alike = [point for point in points if len(set(point)) <= 1]
    points = {*alike, tuple(map(max, choices)), *random.Random(0).sample(points, min(len(points), MOST_POINTS))}
    return [dict(zip(names, point, strict=True)) for point in sorted(points)]


def dump_at(graph, feeds):
    """None if those sizes are refused."""
    try:
        return json.loads(graph.with_inputs({name: feed.shape for name, feed in feeds.items() if feed.ndim}).to_json())
    except metatrace.ShapeError:
        return None


def faults_in(line, folder):
    expression, _, options = line.partition("#")
    options = options.split()
    model = build(expression)
    onnx.save(model, folder / "case.onnx")
    graph = metatrace.load(folder / "case.onnx")
    symbolic, observe = json.loads(graph.to_json()), Observer(model)
    accepted = ("right", "from data") if "data" in options else ("right",)
    faults, covered = [], 0
    if "data" not in options and any(depends_on_data(symbolic, name) for name in symbolic["values"]):
        faults.append("a size depends on data")

    for sizes in points_of(model, options):
        feeds = random_feeds(model, sizes, np.random.default_rng(0))
        fixed = dump_at(graph, feeds)
        try:
            seen = observe(feeds)
        except Exception as error:  # noqa: BLE001 - the runtime's errors have no other common base
            if "lenient" not in options and (fixed or not Point(symbolic, {}, sizes).broken_guards()):
                faults.append(f"{sizes} is accepted, and the runtime says {str(error)[-200:]}")
            continue
        point = Point(symbolic, seen, sizes)
        broken = point.broken_guards()
        covered += not broken
        found = [] if broken else point.faults(accepted)
        found += Point(fixed, seen).faults(accepted) + Point(fixed, seen).broken_guards() if fixed else []
        if not fixed and "strict" not in options:
            found.append(f"it is refused, and ran as {seen[observe.names[-1]]}")
        elif broken and not {"narrow", "strict"} & {*options}:
            found.append(f"it runs outside {broken}")
        faults += [f"{sizes}: {fault}" for fault in found]
    return faults if covered else [*faults, "it never ran inside the guards"]
