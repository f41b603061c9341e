"""Operator calls in the JSON of `meta-trace call`: reading them, asking the program, and comparing answers."""

import contextlib
import gzip
import importlib.metadata
import json
import math
import subprocess
from pathlib import Path


def read(path, pattern=None):
    """The calls in a file of JSON lines, which may be gzipped. `pattern` is a compiled regex for operator names."""
    with (gzip.open if Path(path).suffix == ".gz" else open)(path, "rt") as lines:
        for case in map(json.loads, lines):
            if pattern is None or pattern.search(case["op"]):
                yield {"op": case["op"], "args": case.get("args", []), "kwargs": case.get("kwargs", {})}


def tensors(value):
    """The tensors in a call, an argument or a list of results, in order."""
    if isinstance(value, list):
        return [tensor for item in value for tensor in tensors(item)]
    if isinstance(value, dict) and "op" in value:
        return tensors([value["args"], list(value["kwargs"].values())])
    return [value["tensor"]] if isinstance(value, dict) and "tensor" in value else []


def extent(tensor):
    """The elements from the start of the storage to the end of the tensor."""
    if math.prod(tensor["sizes"]) == 0:
        return 0
    return (
        tensor["offset"] + 1 + sum((n - 1) * step for n, step in zip(tensor["sizes"], tensor["strides"], strict=True))
    )


class Oracle:
    """A running `meta-trace call`, which follows the installed PyTorch if there is one."""

    def __init__(self, program, *options):
        self.command = [program, "call", *options]
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            self.command += ["--torch", importlib.metadata.version("torch")]
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.process:
            self.process.communicate()

    def __call__(self, call):
        if self.process is None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe, text=True, bufsize=1)
        self.process.stdin.write(json.dumps(call) + "\n")
        if line := self.process.stdout.readline():
            return json.loads(line)
        crashed, self.process = self.process, None
        crashed.communicate()
        return {"crash": crashed.returncode}


def _sharing(call, results):
    given = {tensor["storage"] for tensor in tensors(call)}
    new = {}
    return [t["storage"] if t["storage"] in given else -1 - new.setdefault(t["storage"], len(new)) for t in results]


def _agree(want, got):
    """A formula that is left stands for a value that depends on data."""
    return isinstance(want, str) or isinstance(got, str) or want == got


def _all_agree(want, got):
    return len(want) == len(got) and all(map(_agree, want, got))


def _tensor_difference(want, got, with_layout):
    for key in ("dtype", "conj", "neg") if with_layout else ("dtype",):  # Only a view stays lazily conjugated.
        if want.get(key) != got.get(key):
            return key
    if want["device"].partition(":")[0] != got["device"].partition(":")[0]:
        return "device"
    if not _all_agree(want["sizes"], got["sizes"]):
        return "sizes"
    if not with_layout or 0 in want["sizes"]:
        return None
    if not all(n == 1 or _agree(a, b) for n, a, b in zip(want["sizes"], want["strides"], got["strides"], strict=True)):
        return "strides"
    return None if _agree(want["offset"], got["offset"]) else "offset"


def _scalar(result):
    """Only integers and booleans are compared by value."""
    if isinstance(result, dict):
        return result.get("sym", "any")
    return result


def difference(call, want, got, with_layout=True):
    """What differs between two lists of results, or None. Strides that address nothing do not count."""
    if len(want) != len(got):
        return "number of results"
    for a, b in zip(want, got, strict=True):
        if bool(tensors(a)) != bool(tensors(b)) or (a is None) != (b is None):
            return "kind of result"
        if tensors(a):
            if found := _tensor_difference(a["tensor"], b["tensor"], with_layout):
                return found
        elif not _agree(_scalar(a), _scalar(b)):
            return "scalar"
    return "sharing" if with_layout and _sharing(call, tensors(want)) != _sharing(call, tensors(got)) else None


def show(value):
    """A call, an answer or an argument, much as the cases in tests/ops spell it. `#n` is the storage."""
    if isinstance(value, list):
        return "[" + ", ".join(map(show, value)) + "]"
    if not isinstance(value, dict):
        return repr(value)
    if "op" in value:
        shown = [*map(show, value["args"]), *(f"{name}={show(arg)}" for name, arg in value["kwargs"].items())]
        return f"{value['op'].removeprefix('aten.')}({', '.join(shown)})"
    if "out" in value:
        conditions = [("if", value.get("guards")), ("layout if", value.get("layout_guards"))]
        return show(value["out"])[1:-1] + "".join(f" {word} {' and '.join(c)}" for word, c in conditions if c)
    if tensor := value.get("tensor"):
        text = f"{tensor['dtype']}{tensor['sizes']}:{tensor['strides']}".replace("'", "")
        text += f"+{tensor['offset']}" if tensor["offset"] else ""
        text += f"@{tensor['device']}" if tensor["device"] != "cpu" else ""
        return text + f"#{tensor['storage']}" + "".join(f" {bit}" for bit in ("conj", "neg") if tensor.get(bit))
    ((tag, content),) = value.items()
    return f"{tag}: {str(content).splitlines()[0][:200]}" if tag in ("error", "unsupported", "crash") else str(content)
