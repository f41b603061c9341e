"""A short run of differential.py."""

import collections

import differential
import pytest
import random_programs

COUNT = 1500


def test_random_programs_agree_with_eager():
    totals = collections.Counter()
    assert not "\n".join(differential.run(range(COUNT), totals))
    assert totals["with layouts"] > 2 * COUNT and totals["refused by both"] > 0
    assert totals["unsupported"] < COUNT // 100


def test_programs_that_hang_on_empty_tensors_and_unit_strides():
    seeds = [30260, 38769, 41843, 48880, 53314, 62544, 71435, 72285, 75291, 88760, 96040, 99076]
    assert not "\n".join(differential.run(seeds, collections.Counter()))


def test_a_difference_is_noticed():
    class TwoFaced(random_programs.Program):
        def __call__(self, tensor):
            return [tensor.t() if hasattr(tensor, "_value") else tensor.t().contiguous()]

    program = TwoFaced([random_programs.Input("float32", ["a", 3], [0, 1])], {"a": 2})
    with pytest.raises(differential.Mismatch, match="strides of v0"):
        list(differential.check(program, None))
