"""Checks that a rule's formulas hold at other sizes than the example's, and that it freezes no size needlessly.

    python tests/calls/soundness.py build/release/bin/meta-trace CALLS.jsonl[.gz] [--op REGEX] [--points N] [--seed N]

A call's sizes become symbols, and it is inferred once. Wherever the guards hold, the formulas must then give what the
same call gives with fixed sizes. Strides, offsets and sharing are compared where the layout guards hold too, and there
the fixed call must not be refused.
"""

import argparse
import collections
import functools
import json
import math
import random
import re
import struct
import subprocess

import calls

FUNCTIONS = {
    "f32": lambda value: struct.unpack("f", struct.pack("f", value))[0],
    **{name: getattr(math, name) for name in ("sqrt", "floor", "ceil", "trunc")},
}
# Integer parameters that say how large something is, so that a program may well pass a symbolic size.
SIZE_PARAMETER = re.compile(r"SymInt(?:\[\d*\])?\?? (\w+)")


def _item_size(dtype):
    bits = re.search(r"\d+", dtype)
    return max(int(bits[0]) // 8, 1) if bits else 1


def _product(*factors):
    return "*".join(str(factor) for factor in factors if str(factor) != "1") or "1"


@functools.cache
def _compiled(formula):
    return compile(formula, "<formula>", "eval")


def value_of(formula, point):
    """A formula of a symbol that the point lacks, which is one that depends on data, stays as it is."""
    if not isinstance(formula, str):
        return formula
    try:
        return eval(_compiled(formula), FUNCTIONS, point)
    except NameError:
        return formula


def at(value, point):
    """Arguments or results, with their formulas evaluated."""
    if isinstance(value, list):
        return [at(item, point) for item in value]
    if not isinstance(value, dict):
        return value
    if "sym" in value:
        number = value_of(value["sym"], point)
        return value if isinstance(number, (str, float)) else number
    if tensor := value.get("tensor"):
        fixed = {key: [value_of(item, point) for item in tensor[key]] for key in ("sizes", "strides")}
        fixed |= {key: value_of(tensor[key], point) for key in ("offset", "nbytes") if key in tensor}
        return {"tensor": tensor | fixed}
    return value


def hold(conditions, point):
    return all(value_of(condition, point) for condition in conditions)


class Symbolic:
    """A call with symbols for sizes. With `shares`, equal sizes of 2 or more share one. Else every size has its own."""

    def __init__(self, call, parameters, shares):
        self.shares = shares
        self.example = {}
        self.sizes = {id(t): [self._symbol(n) for n in t["sizes"]] for t in calls.tensors(call)}
        names, size_names = parameters
        self.call = {
            "op": call["op"],
            "args": [self._argument(arg, name in size_names) for name, arg in zip(names, call["args"], strict=False)],
            "kwargs": {name: self._argument(arg, name in size_names) for name, arg in call["kwargs"].items()},
            "symbols": {name: {"min": 0, "example": value} for name, value in self.example.items()},
        }

    def _symbol(self, size):
        if self.shares and size < 2:
            return size
        name = f"s{size}" if self.shares else f"s{len(self.example)}"
        self.example[name] = size
        return name

    def _argument(self, value, is_size):
        if isinstance(value, list):
            return [self._argument(item, is_size) for item in value]
        if is_size and type(value) is int and 2 <= value < 2**31:
            return {"sym": self._symbol(value)}
        return {"tensor": self._tensor(value["tensor"])} if calls.tensors(value) else value

    def _tensor(self, tensor):
        """Each stride follows the dimension inside it, with the same gap. The storage grows as need be."""
        sizes, strides = self.sizes[id(tensor)], list(tensor["strides"])
        inner, inner_value = "1", 1
        for dim in sorted(range(len(sizes)), key=lambda dim: (strides[dim], tensor["sizes"][dim] != 1, -dim)):
            step = strides[dim]
            if step < inner_value:  # Expanded, or overlapping.
                continue
            times, rest = divmod(step, inner_value)
            strides[dim] = f"({inner} + {step - inner_value})" if rest else _product(times, inner)
            if tensor["sizes"][dim]:
                inner, inner_value = _product(strides[dim], sizes[dim]), step * tensor["sizes"][dim]
        symbolic = tensor | {"sizes": sizes, "strides": strides}
        if "nbytes" in tensor:
            last = " + ".join([str(tensor["offset"]), *(f"({n} - 1)*{s}" for n, s in zip(sizes, strides, strict=True))])
            needed = f"{_item_size(tensor['dtype'])}*({last} + 1) if {_product(*sizes)} > 0 else 0"
            symbolic["nbytes"] = f"max({tensor['nbytes']}, {needed})"
        return symbolic

    def fixed(self, point):
        kwargs = {name: at(arg, point) for name, arg in self.call["kwargs"].items()}
        return {"op": self.call["op"], "args": at(self.call["args"], point), "kwargs": kwargs}

    def points(self, rng, count):
        """Sizes that are equal in the example mostly stay equal, or few points would meet the guards."""
        yield self.example
        for _ in range(count):
            chance = rng.choice([0.3, 0.6, 1])
            moved = {n: rng.choice([0, 1, 1, 2, 3, n + 1, 2 * n, 3 * n + 1]) for n in set(self.example.values())}
            moved = {old: new for old, new in moved.items() if rng.random() < chance}
            point = {name: moved.get(n, n) for name, n in self.example.items()}
            if rng.random() < 0.3:
                point[rng.choice(list(point))] = rng.choice([0, 1, 2, 5])
            yield point


class Scope(dict):
    """A point that also evaluates an answer's definitions on demand."""

    def __init__(self, point, answer):
        super().__init__(point)
        self.definitions = answer.get("definitions", {})

    def __missing__(self, name):
        self[name] = eval(_compiled(self.definitions[name]), FUNCTIONS, self)
        return self[name]


def _fault_at(oracle, symbolic, answer, point):
    """What is wrong at the point, and the fixed call with its answer."""
    scope = Scope(point, answer)
    is_example = point is symbolic.example
    try:
        is_inside = "out" in answer and hold(answer.get("guards", []), scope)
        if not is_inside and not is_example:
            return None
        call = symbolic.fixed(point)
        want = oracle(call)
        with_layout = is_inside and hold(answer.get("layout_guards", []), scope) and not want.get("layout_guards")
        if "out" not in want:
            # A guard on data may be what fails.
            hangs_on_data = any(isinstance(value_of(guard, scope), str) for guard in answer.get("guards", []))
            return ("accepts", call, want) if with_layout and "error" in want and not hangs_on_data else None
        if "unsupported" in answer and 0 in point.values():
            return None  # The formulas of an empty tensor's layout mean nothing, so a rule may decline to read them.
        if not is_inside:
            return next(iter(answer.keys() & {"error", "unsupported", "crash"}), "excludes the example"), call, want
        # A size from data that is 0 or 1 gives elements only as 1, so the results are compared there.
        ones = {name: 1 for name, symbol in want.get("symbols", {}).items() if symbol.get("max") == 1}
        found = calls.difference(call, at(want["out"], ones), at(answer["out"], scope), with_layout)
        return found and (found, call, want)
    except ZeroDivisionError:
        call = symbolic.fixed(point)
        want = oracle(call)
        return ("divides by zero", call, want) if "out" in want else None


def _structure(answer):
    return [[(len(t["sizes"]), t["dtype"]) for t in calls.tensors(result)] for result in answer["out"]]


def _needless_freeze(oracle, symbolic, answer):
    """A size is frozen if no other value meets the guards. That is needless if others give results of the same kind."""
    guards = answer.get("guards", [])
    for name, size in symbolic.example.items():
        if not any(re.search(rf"\b{name}\b", guard) for guard in guards):
            continue
        others = [symbolic.example | {name: n} for n in {size - 1, size + 1, size + 2, 2 * size, 3 * size} if n >= 2]
        if any(hold(guards, Scope(point, answer)) for point in others):
            continue
        fixed = [(call, oracle(call)) for call in map(symbolic.fixed, others)]
        legal = [(call, want) for call, want in fixed if "out" in want]
        if len(legal) >= 3 and all(_structure(want) == _structure(answer) for _, want in legal):
            return f"freezes {name}", *legal[0]
    return None


def faults(oracle, call, parameters, rng, points):
    """Each is the kind of fault, the symbolic call and its answer, and the fixed call and its answer."""
    for shares in (True, False):
        symbolic = Symbolic(call, parameters, shares)
        if not symbolic.example:
            continue
        answer = oracle(symbolic.call)
        tried = (_fault_at(oracle, symbolic, answer, point) for point in symbolic.points(rng, points))
        fault = next(filter(None, tried), None)
        if not fault and shares and "out" in answer and hold(answer.get("guards", []), Scope(symbolic.example, answer)):
            fault = _needless_freeze(oracle, symbolic, answer)
        if fault:
            yield fault[0], symbolic.call, answer, *fault[1:]


def parameters_by_operator(program):
    """For each operator, its parameters' names, and those of them that are sizes."""
    listing = subprocess.run([program, "ops", "--format", "json"], capture_output=True, check=True).stdout
    found = {}
    for entry in json.loads(listing)["operators"]:
        declared = re.sub(r"=\[[^]]*\]", "", entry["schema"].rpartition(") -> ")[0][1:]).split(", ")
        names = [text.partition("=")[0].rpartition(" ")[2] for text in declared if text != "*"]
        found[entry["name"]] = names, set(SIZE_PARAMETER.findall(entry["schema"]))
    return found


def describe(fault):
    kind, symbolic, answer, call, want = fault
    example = {name: symbol["example"] for name, symbol in symbolic["symbols"].items()}
    lines = [
        f"{kind}  {calls.show(symbolic)} at {example}",
        calls.show(answer),
        f"but {calls.show(call)}",
        calls.show(want),
    ]
    return "\n     ".join(lines)


def check(program, batch, seed=0, points=6):
    """Yields every fault."""
    parameters = parameters_by_operator(program)
    with calls.Oracle(program) as oracle:
        for call in batch:
            if call["op"] in parameters:
                rng = random.Random(f"{seed}{call}")
                yield from faults(oracle, call, parameters[call["op"]], rng, points)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("program")
    parser.add_argument("calls")
    parser.add_argument("--op", type=re.compile, help="only operators whose name matches")
    parser.add_argument("--points", type=int, default=6, help="other sizes to try for each symbolic call")
    parser.add_argument("--device", help="move every tensor there, such as cuda:0")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", type=int, default=1, help="examples for each overload and kind of fault")
    options = parser.parse_args()

    batch = list(calls.read(options.calls, options.op))
    for tensor in calls.tensors(batch) if options.device else []:
        tensor["device"] = options.device
    seen = collections.Counter()
    for fault in check(options.program, batch, options.seed, options.points):
        key = fault[1]["op"], fault[0].split()[0]
        seen[key] += 1
        if seen[key] <= options.show:
            print(describe(fault), flush=True)
    print(f"{len(batch)} calls: {seen.total()} faults in {len({op for op, _ in seen})} overloads")
    return int(bool(seen) or not batch)


if __name__ == "__main__":
    raise SystemExit(main())
