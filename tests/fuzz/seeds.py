"""Writes a folder of valid inputs for each target, from which the fuzzer starts: seeds.py FOLDER"""

import io
import json
import pickle
import struct
import sys
import tempfile
import zipfile
from pathlib import Path

import notation
import safetensors.torch
import states
import torch
import torch.distributed.checkpoint as dcp
from cases import lines_of
from graphs import build

import metatrace

TESTS = Path(__file__).resolve().parents[1]


def expression():
    yield from (b"(a + 1)//2*b % c", b"max(a, 2)**2 - min(b, c)", b"a if a < b and not c == 1 or b >= 3 else -c")
    yield from (b"floor(f32(a*0.5)/3)", b"ceil(sqrt(a)) + trunc(b/c) + round(a*1e-1)")


class Branching(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (self.layer(x),)).nonzero()[1:]


def pt2():
    file = io.BytesIO()
    sizes = ({0: torch.export.Dim("n", max=99)},)
    torch.export.save(torch.export.export(Branching(), (torch.ones(3, 4),), dynamic_shapes=sizes), file)
    for archive in map(zipfile.ZipFile, (file, TESTS.parent / "examples/tiny_transformer.pt2")):
        members = {Path(name).name: name for name in archive.namelist()}
        yield b"\0".join(archive.read(members[name]) for name in ("model.json", "model_weights_config.json"))


def onnx():
    for table in (TESTS / "onnx/tables").iterdir():
        yield from (build(line.partition("#")[0]).SerializeToString() for line in lines_of(table.name))


def saved_graph():
    return map(Path.read_bytes, TESTS.glob("serialize/version-*.json"))


def pickled():
    value = {"a": [1, 2**70, -1.5, None, True], (1, "é"): {b"x", frozenset()}, "path": Path("p"), "b": bytearray(2)}
    value["self"] = value
    return (pickle.dumps(value, protocol) for protocol in range(2, 6))


def metadata():
    for state in states.training_state(), {"a": torch.ones(2, 3), "b": [1]}:
        with tempfile.TemporaryDirectory() as folder:
            dcp.save(state, checkpoint_id=folder)
            yield Path(folder, ".metadata").read_bytes()


def torch_files():
    views = {key: view for key, view in states.views().items() if view.numel() < 100}
    for state in states.training_state(), views, [torch.eye(2).to_sparse()]:
        for is_zip in True, False:
            torch.save(state, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
            yield file.getvalue()


def safetensors_files():
    yield safetensors.torch.save(states.every_dtype(), {"format": "pt"})
    yield safetensors.torch.save({"a": torch.ones(2, 0), "b": torch.ones(())})


def call():
    for path in TESTS / "calls/deployed.txt", TESTS / "gpu/kernels.txt":
        yield from (json.dumps(request).encode() for request in notation.read(path).values())


def message():
    rows = metatrace.ShapeEnv().new_symbol("n", example=4)
    for value in (
        metatrace.MetaTensor((rows + 1, rows // 2)),
        metatrace.MetaConverter()(torch.ones(4)[1:]),
        torch.ones(0),
    ):
        yield metatrace.sharing.pack([value, b"text"])

    # Storages are spelt out as lib/sharing/codec/ writes them, for the target's segment and the driver's double.
    def numbers(*values):
        return struct.pack(f"{len(values)}Q", *values)

    header = metatrace.sharing.pack(None)[: len("metatrace") + 1 + 2 * 8]
    segments_and_loans = numbers(1, 1) + b"a" + numbers(1, 0) + struct.pack("I", 3)
    loan_and_device = numbers(0) + b"B" * 16
    event = loan_and_device + b"\1".ljust(64, b"\0")
    host = numbers(0, 64) + b"\1" + numbers(0)
    cuda = numbers(0, 64) + b"\2" + loan_and_device + numbers(1, 1, 4096).ljust(64, b"\0") + numbers(512)
    layout = b"\6" + numbers(2, 2, 3, 2, 3, 1, 4) + bytes(4)
    for item, waits in (
        (b"\0" + host + layout, numbers(0)),
        (b"\0" + cuda + layout, numbers(1) + b"\1" + event),
        (b"\1\1" + numbers(1, 5) + b"\0" + numbers(2) + host + layout + numbers(0) + layout, numbers(0)),
        (b"\2" + host + b"\1\6", numbers(0)),
        (b"\5" + event, numbers(0)),
    ):
        yield header + segments_and_loans + numbers(1) + item + waits


SEEDS = {
    "expression": expression,
    "pt2": pt2,
    "onnx": onnx,
    "saved-graph": saved_graph,
    "pickle": pickled,
    "metadata": metadata,
    "torch": torch_files,
    "safetensors": safetensors_files,
    "call": call,
    "message": message,
}

if __name__ == "__main__":
    for target, make in SEEDS.items():
        (corpus := Path(sys.argv[1], target)).mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(make()):
            (corpus / f"seed-{number}").write_bytes(seed)
