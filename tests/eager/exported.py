"""Exports a module, and holds what the program infers about it against real runs."""

import tempfile
from pathlib import Path

import torch
from truth import Point, run_eagerly

FOLDER = tempfile.TemporaryDirectory()  # noqa: SIM115 - it lasts until the run ends


def write(program, name):
    path = Path(FOLDER.name, f"{name}.pt2")
    torch.export.save(program, path)
    return path


def save(module, arguments, name, dynamic_shapes=None, decompose=False):
    program = torch.export.export(module, arguments, dynamic_shapes=dynamic_shapes)
    return write(program.run_decompositions() if decompose else program, name)


def runs_of(path, all_arguments):
    program = torch.export.load(path)
    return [run_eagerly(program, arguments) for arguments in all_arguments]


def check_every_value(cli, path, runs, missing=frozenset()):
    """With symbols, and again at the sizes of each run. Returns the symbolic dump."""
    symbolic = cli.dump(path)
    assert symbolic["missing_operators"].keys() == missing
    layouts_checked = 0
    for truth in runs:
        point = Point(symbolic, truth)
        assert point.holds("guards") and point.holds("facts")
        point.check(with_layout=point.holds("layout_guards"))
        layouts_checked += point.holds("layout_guards")

        sizes = [f"--input={name}={','.join(map(str, truth[name]['sizes']))}" for name in symbolic["inputs"]]
        fixed = cli.dump(path, *sizes)
        assert all(symbol.startswith("u") for symbol in fixed["symbols"])
        Point(fixed, truth).check(with_layout=True)
    assert layouts_checked
    return symbolic
