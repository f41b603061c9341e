"""Real architectures, exported plain and decomposed: every value is known, and is eager's at other sizes."""

import functools

import exported
import pytest
import torch
import zoo
from torch.export import Dim

EXAMPLE, *POINTS = [(3, 7), (3, 7), (2, 11), (5, 4)]


@functools.cache
def export(make):
    torch.manual_seed(0)
    case = make()
    dynamic = tuple(dict.fromkeys(dims, Dim.DYNAMIC) for dims in case.dynamic_dims)
    with torch.no_grad():
        return case, torch.export.export(case.module.eval(), case.arguments(*EXAMPLE), dynamic_shapes=(dynamic,))


@functools.cache
def prepare(make, decompose):
    case, program = export(make)
    path = exported.write(program.run_decompositions() if decompose else program, f"{make.__name__}{decompose}")
    return path, exported.runs_of(path, [case.arguments(*point) for point in POINTS])


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "core"])
@pytest.mark.parametrize("make", zoo.ALL)
def test_every_value_is_eagers(cli, make, decompose):
    assert not exported.check_every_value(cli, *prepare(make, decompose))["warnings"]
