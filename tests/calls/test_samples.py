"""The calls of the installed PyTorch's own operator samples: as they are, varied, and with symbols for sizes."""

import collections
import random

import calls
import pytest
import samples
import soundness
import variations


@pytest.fixture(scope="module")
def batch():
    return samples.record(samples=2, each=6)


def judged(cli, batch):
    with calls.Oracle(cli.path) as oracle:
        found = list(variations.compare(oracle, batch))
    return found, collections.Counter(verdict for verdict, *_ in found)


def report(found):
    return "\n".join(f"{verdict}  " + "\n   ".join(map(calls.show, rest)) for verdict, *rest in found)


def test_the_samples_get_eagers_answers(cli, batch):
    found, totals = judged(cli, batch)
    assert not report(entry for entry in found if entry[0].startswith("wrong"))
    assert totals["right"] > 0.99 * totals.total() > 4000


def test_their_variations_get_eagers_answers(cli, batch):
    """Eager runs some malformed calls, and reads past its operands. Refusing those is no fault."""
    rng = random.Random(0)
    found, totals = judged(cli, [variations.vary(call, rng) for call in batch])
    assert not report(entry for entry in found if entry[0].startswith("wrong") and entry[0] != "wrong: refused")
    assert totals["right"] > 0.99 * totals.total() > 4000


def test_their_out_forms_get_eagers_answers(cli, batch):
    found, totals = judged(cli, list(variations.out_forms(batch, soundness.parameters_by_operator(cli.path))))
    assert not report(entry for entry in found if entry[0].startswith("wrong"))
    assert totals["right"] > 0.98 * totals.total() > 2000


def test_formulas_hold_at_other_sizes(cli, batch):
    assert not "\n".join(map(soundness.describe, soundness.check(cli.path, batch)))


def test_an_unsound_formula_and_a_frozen_size_are_noticed():
    tensor = {"dtype": "float32", "sizes": [4], "strides": [1], "offset": 0, "device": "cpu", "storage": 0}
    call = {"op": "halve", "args": [{"tensor": tensor}], "kwargs": {}}

    def faults(formula, guards=()):
        def oracle(asked):
            (size,) = calls.tensors(asked)[0]["sizes"]
            result = tensor | {"sizes": [formula.format(size) if "symbols" in asked else size // 2], "storage": 1}
            return {"out": [{"tensor": result}], "guards": [g.format(size) for g in guards if "symbols" in asked]}

        return {fault[0] for fault in soundness.faults(oracle, call, (["self"], set()), random.Random(0), 20)}

    assert faults("{} // 2") == set()
    assert faults("{} - 2") == {"sizes"}
    assert faults("2", ["{} == 4"]) == {"freezes s4"}
