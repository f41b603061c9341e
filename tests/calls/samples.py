"""Records the ATen calls that the installed PyTorch makes for its own operator samples, as JSON lines.

    python tests/calls/samples.py CALLS.jsonl [--samples N] [--each N] [--seed N]

Each sample runs with composites left whole, and again below autograd with its in-place, `out=` and backward forms.
"""

import argparse
import collections
import contextlib
import itertools
import json
import math
import random
import warnings

import calls
import real
import torch
from torch.testing._internal import common_methods_invocations as database
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

MOST_ELEMENTS = 50_000


def _is_plain(tensor):
    is_strided = tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized
    return is_strided and tensor.is_cpu and not tensor._is_zerotensor()


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = collections.defaultdict(set)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if "mkldnn" not in str(op) and all(_is_plain(t) for t in tree_leaves((args, kwargs)) if torch.is_tensor(t)):
            self.note(op, args, kwargs)
        return op(*args, **kwargs)

    def note(self, op, args, kwargs):
        numbers = {}
        call = {"op": str(op), "args": real.encode(args, numbers)}
        call["kwargs"] = {name: real.encode(value, numbers) for name, value in kwargs.items()}
        nbytes = {number: storage.nbytes() for storage, number in numbers.items()}
        for tensor in calls.tensors(call):
            tensor["nbytes"] = nbytes[tensor["storage"]]
        if all(math.prod(tensor["sizes"]) <= MOST_ELEMENTS for tensor in calls.tensors(call)):
            with contextlib.suppress(TypeError):  # A generator or a storage has no JSON.
                self.seen[call["op"]].add(json.dumps(call))


def _forms(info, sample):
    """Ways to run a sample."""
    args, kwargs = (sample.input, *sample.args), sample.kwargs

    def fresh(values):
        return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), values)

    def whole():
        with torch.inference_mode():
            info.op(*fresh(args), **kwargs)

    def backward():
        leaves = tree_map_only(
            torch.Tensor, lambda t: t.requires_grad_(t.is_floating_point() or t.is_complex()), fresh(args)
        )
        results = [r for r in tree_leaves(info.op(*leaves, **kwargs)) if torch.is_tensor(r) and r.requires_grad]
        torch.autograd.backward(results, [torch.ones_like(result) for result in results])

    def out():
        with torch.inference_mode():
            result = info.op(*fresh(args), **kwargs)
            info.op(*fresh(args), **kwargs, out=fresh(tuple(result) if isinstance(result, tuple) else result))

    yield from (whole, backward, lambda: info.op(*fresh(args), **kwargs))
    if info.supports_out:
        yield out
    if info.inplace_variant:
        yield lambda: info.inplace_variant(*fresh(args), **kwargs)


def record(samples, each, seed=0):
    """At most `each` calls of an overload, from `samples` samples of each operator in each of two dtypes."""
    rng, recorder = random.Random(seed), Recorder()
    with warnings.catch_warnings(action="ignore"):
        for info in database.op_db:
            dtypes = sorted(info.supported_dtypes("cpu"), key=str)
            for dtype in dict.fromkeys(
                [d for d in dtypes if d == torch.float32] + rng.sample(dtypes, min(len(dtypes), 1))
            ):
                found = list(itertools.islice(info.sample_inputs("cpu", dtype), 20 * samples))
                for sample in rng.sample(found, min(len(found), samples)):
                    for form in _forms(info, sample):
                        with contextlib.suppress(Exception), recorder:  # The calls before a refusal count too.
                            form()
    chosen = (rng.sample(sorted(lines), min(len(lines), each)) for _, lines in sorted(recorder.seen.items()))
    return [json.loads(line) for lines in chosen for line in lines]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("calls", type=argparse.FileType("w"))
    parser.add_argument("--samples", type=int, default=20, help="samples of each operator, for each of two dtypes")
    parser.add_argument("--each", type=int, default=40, help="the most calls of one overload")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    torch.set_num_threads(1)
    options.calls.writelines(json.dumps(call) + "\n" for call in record(options.samples, options.each, options.seed))


if __name__ == "__main__":
    main()
