"""The peak of one call, with the tensors that eager makes inside it, against PyTorch's CPU allocator."""

import itertools
import random
import re
import warnings
from pathlib import Path

import notation
import pytest
import real
import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._pytree import tree_flatten, tree_unflatten

import metatrace

# No other size in composites.txt has this value.
EXAMPLE = 37
SIZES = (EXAMPLE, 1, 101)
TOLERANCE = 0.05
TEXTS = notation.texts(Path(__file__).with_name("composites.txt"))


class Call:
    """A call on real tensors, as a function of those tensors."""

    def __init__(self, call):
        self.op = real.operator(call["op"])
        self.leaves, self.structure = tree_flatten(real.arguments(call))
        self.tensors = tuple(leaf for leaf in self.leaves if torch.is_tensor(leaf))

    def __call__(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        args, kwargs = tree_unflatten(leaves, self.structure)
        return self.op(*args, **kwargs)

    def memory(self, symbolic=None):
        dynamic = tuple({dim: "n" for dim, n in enumerate(t.shape) if n == symbolic} for t in self.tensors)
        with torch.no_grad():
            return metatrace.trace(lambda *tensors: self(*tensors), self.tensors, dynamic_shapes=dynamic).memory()

    def real_peak(self):
        with torch.no_grad(), torch.profiler.profile(profile_memory=True) as profile:
            self(*self.tensors)
        events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
        live = peak = 0
        for event in sorted(events, key=lambda event: event.start_ns()):
            live += event.nbytes()
            peak = max(peak, live)
        return peak + sum(tensor.untyped_storage().nbytes() for tensor in self.tensors)


def omissions(memory):
    """The temporaries that an operator's definition could not state."""
    return [phrase for phrase in memory.not_counted if phrase.startswith("the temporaries of ")]


def at(text, n):
    return Call(notation.parse(re.sub(r"(?:(\d+)\*)?\bn\b", lambda found: str(n * int(found[1] or 1)), text)))


@pytest.mark.skipif(torch.__version__ < "2.16", reason="the steps are those of PyTorch 2.16")
@pytest.mark.parametrize("text", TEXTS, ids=[text.partition(".")[0] for text in TEXTS])
def test_the_peak_is_the_allocators(text):
    formula = at(text, EXAMPLE).memory(symbolic=EXAMPLE)
    assert not omissions(formula)
    for n in SIZES:
        call = at(text, n)
        truth = pytest.approx(call.real_peak(), rel=TOLERANCE)
        assert call.memory().peak_bytes == truth, f"fixed at {n}"
        assert formula.peak_bytes.evaluate(n=n) == truth, f"the formula at {n}"


@pytest.mark.parametrize(
    "text",
    [
        "linalg_svdvals.default(float32[n, 8])",
        "fft_irfft2.default(complex64[n, 8, 8])",
        "_fft_c2r.default(complex64[n, 8, 8], [1, 2], 0, 14)",
    ],
)
def test_temporaries_that_are_not_modelled_are_listed(text):
    call = at(text, EXAMPLE)
    memory = call.memory()
    assert call.real_peak() > (1 + TOLERANCE) * memory.peak_bytes
    assert [phrase for phrase in omissions(memory) if str(call.op) in phrase]


def traced_memory(function, args, kwargs):
    """None if the call is refused, or cannot be traced."""
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            return metatrace.trace(lambda first: function(first, *args[1:], **kwargs), args[:1]).memory()
    except (metatrace.Error, RuntimeError, TypeError, ValueError):
        return None


def test_no_steps_fail_on_pytorchs_samples():
    """Steps that throw are listed under "not counted", where only the operators that say so may appear."""
    rng, faults, count = random.Random(0), [], 0
    for info in database.op_db:
        if torch.float32 not in info.supported_dtypes("cpu") or "jiterator" in info.name or "sparse" in info.name:
            continue
        found = list(itertools.islice(info.sample_inputs("cpu", torch.float32), 8))
        for sample in rng.sample(found, min(len(found), 1)):
            if (memory := traced_memory(info.op, (sample.input, *sample.args), sample.kwargs)) is not None:
                count += 1
                faults += [phrase for phrase in omissions(memory) if "not modelled" not in phrase]
    assert not faults
    assert count > 400
