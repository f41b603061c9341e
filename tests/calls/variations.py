"""Makes new calls from known ones, with other sizes, layouts, dtypes and options, and holds the answers against eager.

python tests/calls/variations.py build/release/bin/meta-trace CALLS.jsonl[.gz] [--op REGEX] [--each N] [--seed N]
"""

import argparse
import collections
import copy
import itertools
import math
import random
import re

import calls
import real
import torch

DTYPES = ["bool", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
MOST_ELEMENTS = 200_000


def _lay_out(tensor, innermost_first, gaps=()):
    step = 1
    tensor["strides"] = [0] * len(tensor["sizes"])
    for dim in innermost_first:
        step *= 2 if dim in gaps else 1
        tensor["strides"][dim] = step
        step *= max(tensor["sizes"][dim], 1)


def _order(tensor):
    return sorted(range(len(tensor["sizes"])), key=lambda dim: (tensor["strides"][dim], -dim))


def _places(call):
    """Each argument and list item, as its container and its key there."""
    containers = [call["args"], call["kwargs"]]
    for container in containers:
        for key in container if isinstance(container, dict) else range(len(container)):
            yield container, key
            if isinstance(container[key], list):
                containers.append(container[key])


def _resize(tensor, sizes):
    order = _order(tensor)
    tensor["sizes"] = sizes
    _lay_out(tensor, order)


def one_size_everywhere(call, rng):
    old = rng.choice([n for tensor in calls.tensors(call) for n in tensor["sizes"]])
    new = rng.choice([0, 1, 1, 2, 3, 4, 7, old + 1, 2 * old])
    for tensor in calls.tensors(call):
        _resize(tensor, [new if n == old else n for n in tensor["sizes"]])
    if old > 1:
        for container, key in _places(call):
            if container[key] == old and container is not call["args"]:
                container[key] = new


def one_size(call, rng):
    tensor = rng.choice(calls.tensors(call))
    dim = rng.choice(range(len(tensor["sizes"])))
    _resize(tensor, [rng.choice([0, 1, n + 1]) if i == dim else n for i, n in enumerate(tensor["sizes"])])


def rank(call, rng):
    chosen = calls.tensors(call) if rng.random() < 0.5 else [rng.choice(calls.tensors(call))]
    front = rng.choice([None, None, 1, 2])
    for tensor in chosen:
        tensor["sizes"] = tensor["sizes"][1:] if front is None else [front, *tensor["sizes"]]
        _lay_out(tensor, reversed(range(len(tensor["sizes"]))))


def layout(call, rng):
    for tensor in rng.sample(calls.tensors(call), rng.choice(range(len(calls.tensors(call)))) + 1):
        dims = list(range(len(tensor["sizes"])))
        channels_last = dims[1:2] + dims[:1:-1] + dims[:1]
        order = rng.choice([dims, dims[::-1], channels_last, rng.sample(dims, len(dims))])
        _lay_out(tensor, order, gaps=[dim for dim in dims if rng.random() < 0.15])
        tensor["offset"] = rng.choice([0, 0, 2, 3])
        if dims and rng.random() < 0.15:
            tensor["strides"][rng.choice(dims)] = 0


def dtypes(call, rng):
    chosen = rng.choice(calls.tensors(call))
    alike = [tensor for tensor in calls.tensors(call) if tensor["dtype"] == chosen["dtype"]]
    new = rng.choice(DTYPES)
    for tensor in alike if rng.random() < 0.6 else [chosen]:
        tensor["dtype"] = new
        tensor.pop("conj", None)
        tensor.pop("neg", None)


def lazy_bit(call, rng):
    tensor = rng.choice([t for t in calls.tensors(call) if t["dtype"] in ("float32", "float64", "complex64")])
    tensor["conj" if tensor["dtype"] == "complex64" else "neg"] = True


def empty_destinations(call, rng):
    schema = real.operator(call["op"])._schema
    for tensor in calls.tensors([call["kwargs"].get(a.name) for a in schema.arguments if a.is_out]):
        tensor.update(sizes=[0], strides=[1], offset=0)


def option(call, rng):
    """Changes an argument that is no tensor, which may be one that was left at its default."""
    parameters = real.operator(call["op"])._schema.arguments
    position = rng.choice(
        [i for i, a in enumerate(parameters) if "Tensor" not in str(a.type) or "Optional" in str(a.type)]
    )
    parameter = parameters[position]
    container, key = (call["args"], position) if position < len(call["args"]) else (call["kwargs"], parameter.name)
    if key not in call["kwargs"] and container is call["kwargs"]:
        container[key] = real.encode(parameter.default_value, {})
    kind, old = str(parameter.real_type), container[key]
    if "Optional" in kind[:8] and old is not None and rng.random() < 0.3:
        container[key] = None
    elif "ScalarType" in kind:
        container[key] = {"dtype": rng.choice(DTYPES)}
    elif "MemoryFormat" in kind:
        container[key] = {"memory_format": rng.choice(["contiguous_format", "channels_last", "preserve_format"])}
    elif "Layout" in kind or parameter.name == "pin_memory":
        container[key] = None
    elif "number" in kind and "List" not in kind:
        container[key] = rng.choice([True, 0, 2, -1, {"float": 0.5}, {"float": 2.0}, {"complex": [1.0, 1.0]}])
    else:
        if isinstance(old, list):
            container, key = old, rng.choice(range(len(old)))
        if isinstance(container[key], bool):
            container[key] = not container[key]
        elif isinstance(container[key], int) and abs(container[key]) < 1000:
            container[key] = rng.choice([0, 1, -1, container[key] + 1, container[key] - 1])


CHANGES = (
    [one_size_everywhere] * 3 + [layout] * 4 + [dtypes, option] * 2 + [one_size, rank, lazy_bit, empty_destinations]
)


def vary(call, rng):
    """A changed copy of the call, in which each storage is just large enough."""
    varied = copy.deepcopy(call)
    for change in rng.choices(CHANGES, k=rng.choice([1, 1, 2, 3])):
        try:
            change(varied, rng)
        except IndexError:  # The call has nothing of that kind to choose from.
            continue
    for tensor in calls.tensors(varied):
        tensor["nbytes"] = calls.extent(tensor) * getattr(torch, tensor["dtype"]).itemsize
    return varied if all(math.prod(t["sizes"]) <= MOST_ELEMENTS for t in calls.tensors(varied)) else call


def _out_overloads(name):
    op = real.operator(name)
    wanted = [(a.name, str(a.type)) for a in op._schema.arguments]
    for other in (getattr(op.overloadpacket, overload) for overload in op.overloadpacket.overloads()):
        arguments = other._schema.arguments
        destinations = [a.name for a in arguments if a.is_out and str(a.type) == "Tensor"]
        if destinations and [(a.name, str(a.type)) for a in arguments if not a.is_out] == wanted:
            yield str(other), destinations


def out_forms(batch, names):
    """Each call again as an `out=` overload among `names`: with destinations that fit, and with empty ones."""
    chosen = [(call, *found) for call in batch for found in _out_overloads(call["op"]) if found[0] in names]
    for (call, name, destinations), answer in zip(chosen, real.answers([call for call, *_ in chosen]), strict=True):
        results = calls.tensors((answer or {}).get("out", []))
        for is_empty in (False, True) if len(results) == len(destinations) else ():
            made = copy.deepcopy(call) | {"op": name}
            for number, (key, result) in enumerate(zip(destinations, results, strict=True), start=1000):
                tensor = {"dtype": result["dtype"], "offset": 0, "device": "cpu", "storage": number}
                tensor["sizes"] = [0] if is_empty else result["sizes"]
                _lay_out(tensor, reversed(range(len(tensor["sizes"]))))
                made["kwargs"][key] = {"tensor": tensor}
            yield made


def verdict(call, want, got):
    if "unsupported" in got:
        return "unsupported"
    if "crash" in got:
        return "wrong: crash"
    if "error" in want:
        return "right" if "error" in got else "accepted"
    found = "refused" if "error" in got else calls.difference(call, want["out"], got["out"])
    return f"wrong: {found}" if found else "right"


def compare(oracle, batch):
    """Each call that eager can judge, with the verdict, eager's answer and ours."""
    for call, want in zip(batch, real.answers(batch), strict=True):
        if want is not None:
            got = oracle(call)
            yield verdict(call, want, got), call, want, got


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("calls")
    parser.add_argument("--op", type=re.compile, help="only operators whose name matches")
    parser.add_argument("--each", type=int, default=40, help="new calls for each overload; 0 for the known ones")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", type=int, default=1, help="examples for each overload and verdict")
    parser.add_argument("--only", default="", help="show only verdicts that start so, such as 'wrong'")
    options = parser.parse_args()

    by_operator = collections.defaultdict(list)
    for call in calls.read(options.calls, options.op):
        by_operator[call["op"]].append(call)
    rng = random.Random(options.seed)
    batch = [vary(rng.choice(known), rng) for known in by_operator.values() for _ in range(options.each)]
    batch = batch or [call for known in by_operator.values() for call in known]

    totals = collections.Counter()
    with calls.Oracle(options.program) as oracle:
        for _, group in itertools.groupby(compare(oracle, batch), key=lambda found: found[1]["op"]):
            seen = collections.Counter()
            for found, call, want, got in group:
                totals[found.partition(":")[0]] += 1
                seen[found] += 1
                if found != "right" and found.startswith(options.only) and seen[found] <= options.show:
                    print(f"{found}  {calls.show(call)}\n   eager {calls.show(want)}\n   ours  {calls.show(got)}")
    print(", ".join(f"{name} {count} ({count / totals.total():.2%})" for name, count in totals.most_common()))
    return int(totals["wrong"] > 0)


if __name__ == "__main__":
    raise SystemExit(main())
