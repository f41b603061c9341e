"""The calls that are listed in text files, for operators that PyTorch has no samples of."""

import random
from pathlib import Path

import calls
import notation
import pytest
import real
import soundness
import torch
import torch.ao.quantization.fx._decomposed
import torch.distributed._functional_collectives
import torchvision  # noqa: F401 - it registers its operators
import variations
from torch.testing._internal.distributed.fake_pg import FakeStore

DEPLOYED = list(notation.read(Path(__file__).with_name("deployed.txt")).values())
KERNELS = Path(__file__).parents[1] / "gpu/kernels.txt"


@pytest.fixture
def oracle(cli):
    with calls.Oracle(cli.path) as running:
        yield running


@pytest.fixture
def four_ranks():
    torch.distributed.init_process_group("fake", rank=0, world_size=4, store=FakeStore())
    yield
    torch.distributed.destroy_process_group()


def report(found):
    return "\n".join(f"{verdict}  " + "\n   ".join(map(calls.show, rest)) for verdict, *rest in found)


@pytest.mark.usefixtures("four_ranks")
def test_deployed_operators_are_eagers(oracle):
    found = list(variations.compare(oracle, DEPLOYED))
    assert len(found) == len(DEPLOYED)
    assert not report(entry for entry in found if entry[0] != "right")


def test_quantization_is_eagers_with_other_sizes_layouts_and_dtypes(oracle):
    rng = random.Random(0)
    batch = [variations.vary(call, rng) for call in DEPLOYED if "quant" in call["op"] for _ in range(40)]
    found = list(variations.compare(oracle, batch))
    assert not report(entry for entry in found if entry[0].startswith("wrong"))
    assert sum(entry[0] == "right" for entry in found) > 0.9 * len(batch)


def test_cuda_kernels_have_the_sizes_and_dtypes_of_their_meta_kernels(oracle):
    """Without a GPU, this much can be checked."""
    batch = [call for text, call in notation.read(KERNELS, "meta").items() if "@cpu" not in text]
    found = [(call, want, oracle(call)) for call in batch if (want := real.answer(call)) and "out" in want]
    assert len(found) > 30
    verdicts = [
        (calls.difference(call, want["out"], got.get("out", []), False), call, want, got) for call, want, got in found
    ]
    assert not report(entry for entry in verdicts if entry[0])


def test_formulas_hold_at_other_sizes(cli):
    batch = DEPLOYED + list(notation.read(KERNELS, "cuda:0").values())
    assert not "\n".join(map(soundness.describe, soundness.check(cli.path, batch, points=30)))
