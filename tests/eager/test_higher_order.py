"""Loops, functionalized calls and flex attention: every value around them is eager's at other sizes."""

import functools

import exported
import higher_order
import pytest
from programs import SEQUENCES, sequence

# PyTorch cannot write these to a file. tests/python reads them from memory.
UNSAVED = ("until_large", "attending", "hinted")


@functools.cache
def prepare(name, decompose):
    program = higher_order.export(name, decompose)
    runs = [exported.run_eagerly(program, (sequence(*point),)) for point in SEQUENCES]
    return exported.write(program, f"{name}{decompose}"), runs


@pytest.mark.parametrize("decompose", [False, True], ids=["plain", "core"])
@pytest.mark.parametrize("name", [name for name in higher_order.PROGRAMS if name not in UNSAVED])
def test_every_value_is_eagers(cli, name, decompose):
    missing = {"metatrace_test.accumulate.default"} if (name, decompose) == ("mutating", False) else set()
    exported.check_every_value(cli, *prepare(name, decompose), missing)
