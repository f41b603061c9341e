"""What the program writes, loaded by PyTorch and the safetensors package."""

import argparse
import json
import os
import pickletools
import pty
import subprocess
import sys
import zipfile

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from states import (
    FLOATS,
    bytes_of,
    convert,
    every_dtype,
    facts,
    flat,
    flip,
    load_dcp,
    random_bits,
    training_state,
    views,
)


def load_shards(folder, index, load):
    weights = json.loads((folder / index).read_text())["weight_map"]
    return {key: load(folder / name)[key] for key, name in weights.items()}


SAVERS = {
    "torch": torch.save,
    "legacy": lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
    "dcp": lambda state, path: dcp.save(state, checkpoint_id=path),
}
TARGETS = {
    "torch": (["torch"], torch.load),
    "dcp": (["dcp"], load_dcp),
    "ranks": (["dcp", "--ranks", "7"], load_dcp),
    "mesh": (["dcp", "--ranks", "2:replicate,2,3:1"], load_dcp),
    "safetensors": (["safetensors", "--tensors-only"], load_file),
    "safetensors_shards": (
        ["safetensors", "--tensors-only", "--shard-size", "1kB"],
        lambda path: load_shards(path, "model.safetensors.index.json", load_file),
    ),
    "torch_shards": (
        ["torch", "--tensors-only", "--shard-size", "1kB"],
        lambda path: load_shards(path, "pytorch_model.bin.index.json", torch.load),
    ),
}


@pytest.mark.parametrize("source", SAVERS)
def test_every_format_loads_bit_for_bit(cli, tmp_path, source):
    state = {"dtypes": every_dtype(), "views": views()} | training_state()
    SAVERS[source](state, tmp_path / "source")
    for name, (flags, load) in TARGETS.items():
        convert(cli, tmp_path / "source", tmp_path / name, *flags)
        expected = {key: value for key, value in flat(state).items() if torch.is_tensor(value) or "safe" not in name}
        assert facts(load(tmp_path / name)) == facts(expected), name
        loses_nesting = name == "torch_shards" and source != "dcp"
        cli.run("checkpoint", "diff", tmp_path / "source", tmp_path / name, status=int("safe" in name or loses_nesting))


def test_torch_to_torch_keeps_containers_classes_and_sharing(cli, tmp_path):
    state = training_state() | {"views": views(), "parameter": torch.nn.Parameter(torch.ones(2))}
    torch.save(state, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--dtype", "float16", "--exclude", "optim.state.0")
    out = torch.load(tmp_path / "out", mmap=True)
    assert list(out["optim"]["state"]) == [1, 2, 3] and out["none"] == {}
    assert out["model"]._metadata == state["model"]._metadata
    assert out["model"]["0.weight"].data_ptr() == out["model"]["2.weight"].data_ptr()
    assert out["views"]["stepped"].stride() == (18, 2) and out["views"]["stepped"].dtype == torch.float16
    assert isinstance(out["parameter"], torch.nn.Parameter) and out["parameter"].requires_grad
    halved = {key: value.half() if value.is_floating_point() else value for key, value in state["views"].items()}
    assert facts(out["views"]) == facts(halved)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_other_values_survive_as_protocol_2(cli, tmp_path, protocol):  # F12, F21
    values = [
        b"\0\xff",
        bytearray(b"ab"),
        {1, 2},
        2**100,
        -(2**63),
        70000,
        1.5,
        2j,
        "é" * 300,
        torch.Size([2]),
        [(), None],
    ]
    shared = torch.arange(4.0)
    state = {"safe": values, "held": (shared, shared[1:]), "own": argparse.Namespace(a=frozenset([3]))}
    torch.save(state, tmp_path / "in", pickle_protocol=protocol)
    convert(cli, tmp_path / "in", tmp_path / "dcp", "dcp")
    convert(cli, tmp_path / "dcp", tmp_path / "out", "torch")
    with torch.serialization.safe_globals([argparse.Namespace, frozenset]):
        out = torch.load(tmp_path / "out", weights_only=True)
    assert (out["safe"], out["own"]) == (values, state["own"])
    assert out["held"][1].tolist() == [1, 2, 3] and out["held"][1].data_ptr() == out["held"][0].data_ptr() + 4


def test_the_zip_is_laid_out_as_pytorchs(cli, tmp_path):  # F18, F21
    save_file(every_dtype(), tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "torch")
    data = (tmp_path / "out").read_bytes()
    with zipfile.ZipFile(tmp_path / "out") as archive:
        assert archive.testzip() is None and "archive/.format_version" not in archive.namelist()
        assert max(opcode.proto for opcode, _, _ in pickletools.genops(archive.read("archive/data.pkl"))) == 2
        for member in archive.infolist():
            extra = int.from_bytes(data[member.header_offset + 28 :][:2], "little")
            assert (member.header_offset + 30 + len(member.filename) + extra) % 64 == 0


def test_the_metadata_has_the_names_of_pytorch_2_0(cli, tmp_path):  # F15
    torch.save({"w": torch.ones(2), "step": 1}, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "dcp")
    data = (tmp_path / "out/.metadata").read_bytes()
    names = {argument for opcode, argument, _ in pickletools.genops(data) if opcode.name == "GLOBAL"}
    old = "torch.distributed._shard.sharded_tensor.metadata"
    assert {f"{old} TensorProperties", f"{old} MEM_FORMAT_ENCODING"} <= names and b"storage_meta" not in data


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_cast_rounds_as_pytorch_does(cli, tmp_path, dtype):
    torch.manual_seed(0)
    halves = torch.arange(2**16, dtype=torch.int32).to(torch.uint16)
    state = {str(kind): random_bits(kind, 4096) for kind in FLOATS}
    state |= {"halves": halves.view(torch.float16), "bfloats": halves.clone().view(torch.bfloat16)}
    ties = (halves.view(torch.float16).float()[1:] + halves.view(torch.float16).float()[:-1]) / 2
    state |= {"ties": ties, "integers": torch.arange(3)}
    if torch.__version__ >= "2.16":  # Ours is its rounding. PyTorch 2.13 rounds a double twice, through float32.
        state["near_ties"] = ties.double() * (1 + 2**-40)
    for key, tensor in state.items():
        is_in_range = ~(tensor.double().abs() > torch.finfo(dtype).max)
        state[key] = tensor.view(torch.uint8).view(len(tensor), -1)[is_in_range].view(tensor.dtype).flatten()
    save_file(state, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "safetensors", "--dtype", str(dtype)[6:])
    for key, found in load_file(tmp_path / "out").items():
        expected = state[key].to(dtype) if state[key].is_floating_point() else state[key]
        is_number = ~expected.double().isnan()
        assert found.dtype == expected.dtype and torch.equal(~found.double().isnan(), is_number), key
        assert bytes_of(found.double()[is_number]) == bytes_of(expected.double()[is_number]), key


def test_keys_are_chosen_and_stripped(cli, tmp_path):
    state = training_state()
    dcp.save(state, checkpoint_id=tmp_path / "in")
    flags = "--only", "model", "--exclude", "*.num_batches_tracked", "--strip-prefix", "model"
    expected = {key: value for key, value in state["model"].items() if "num_batches" not in key}
    for name, load in ("safetensors", load_file), ("torch", torch.load):
        convert(cli, tmp_path / "in", tmp_path / name, name, *flags)
        assert facts(load(tmp_path / name)) == facts(expected) and load(tmp_path / name).keys() == expected.keys()


@pytest.mark.parametrize(
    "flags, message",
    [
        (["safetensors"], "cannot hold optim.param_groups.0.lr (it is no tensor) and"),  # F26
        (["safetensors", "--only", "wide"], "safetensors has no dtype complex128"),
        (["safetensors", "--only", "epoch", "--tensors-only"], "no item is left"),
        (["torch", "--only", "mode"], "no key matches 'mode'"),
        (["torch", "--strip-prefix", "module."], "no chosen key starts with"),
        (["torch", "--ranks", "2"], "only a distributed checkpoint has ranks"),
        (["torch", "--dtype", "int8"], "cannot be cast to int8"),
        (["torch", "--dtype", "bf17"], "'bf17' is no dtype"),
        (["torch", "--shard-size", "5G"], "may mean 5GiB or 5GB"),
        (["dcp", "--shard-size", "5GB"], "sharded by ranks"),
        (["dcp", "--ranks", "0"], "at least one rank"),
    ],
    ids=lambda value: "" if isinstance(value, str) else " ".join(value),
)
def test_a_refusal_writes_nothing(cli, tmp_path, flags, message):
    torch.save(training_state() | {"wide": torch.ones(1, dtype=torch.complex128)}, tmp_path / "in")
    assert message in convert(cli, tmp_path / "in", tmp_path / "out", *flags, status=2).stderr
    assert os.listdir(tmp_path) == ["in"]


@pytest.mark.parametrize("name", TARGETS)
def test_nothing_is_overwritten_unasked_and_a_bad_crc_stops_it(cli, tmp_path, name):
    flags, load = TARGETS[name]
    old, new = ({"a": torch.randn(300), "w": torch.randn(300)} for _ in range(2))
    out = tmp_path / "out"
    torch.save(old, tmp_path / "old")
    torch.save(new, tmp_path / "new")
    convert(cli, tmp_path / "old", out, *flags)
    files = sorted(tmp_path.rglob("*"))
    assert "--overwrite" in convert(cli, tmp_path / "new", out, *flags, status=2).stderr
    flip(tmp_path / "old", old["w"])
    message = convert(cli, tmp_path / "old", out, *flags, "--overwrite", status=2).stderr
    assert f"error: {tmp_path}/old: " in message and "CRC" in message
    assert sorted(tmp_path.rglob("*")) == files and facts(load(out)) == facts(old)

    convert(cli, tmp_path / "new", out, *flags, "--overwrite")
    convert(cli, out, out, *flags, "--overwrite", "--dtype", "float64")
    assert len(list(tmp_path.rglob("*"))) == len(files)
    assert facts(load(out)) == facts({key: value.double() for key, value in new.items()})


def test_transformers_loads_our_shards(cli, tmp_path):  # F23, F24
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=30, **sizes))
    dcp.save({"model": model.state_dict(), "step": 1}, checkpoint_id=tmp_path / "in")
    model.config.save_pretrained(tmp_path / "hub")
    flags = "--only", "model", "--strip-prefix", "model", "--shard-size", "8kB", "--overwrite"
    for _ in range(2):
        convert(cli, tmp_path / "in", tmp_path / "hub", "safetensors", *flags)
        assert facts(LlamaForCausalLM.from_pretrained(tmp_path / "hub").state_dict()) == facts(model.state_dict())
    index = json.loads((tmp_path / "hub/model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == 4 * model.num_parameters()
    for name in set(index["weight_map"].values()):
        assert sum(tensor.nbytes for tensor in load_file(tmp_path / "hub" / name).values()) <= 8000


def test_the_notes_of_safetensors_are_kept(cli, tmp_path):
    save_file({"w": torch.ones(1)}, tmp_path / "in", {"by": "Zoë"})
    (tmp_path / "out").mkdir()
    convert(cli, tmp_path / "in", tmp_path / "out", "safetensors")
    assert safe_open(tmp_path / "out/model.safetensors", "pt").metadata() == {"by": "Zoë", "format": "pt"}


def test_a_part_of_a_torch_file_keeps_its_containers(cli, tmp_path):
    state = training_state() | {"fresh": {"state": {}, "lr": 1}, "ddp": {"module.a": 1, "b": 2}}
    torch.save(state, tmp_path / "in")

    def part(*flags):
        convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--overwrite", *flags)
        return torch.load(tmp_path / "out")

    assert list(part("--only", "optim", "--strip-prefix", "optim")["state"]) == [0, 1, 2, 3]
    assert part("--only", "model", "--strip-prefix", "model.")._metadata == state["model"]._metadata
    assert part("--only", "fresh") == {"fresh": state["fresh"]} and "fresh" not in part("--exclude", "fresh")
    assert part("--only", "ddp", "--only", "epoch", "--strip-prefix", "ddp.module") == {
        "a": 1,
        "epoch": 3,
        "ddp": {"b": 2},
    }


def test_a_shard_holds_only_its_views_elements(cli, tmp_path):
    state = dict(zip("abcd", torch.randn(4, 10_000), strict=True))
    torch.save(state, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", *TARGETS["torch_shards"][0])
    assert facts(TARGETS["torch_shards"][1](tmp_path / "out")) == facts(state)
    assert max(file.stat().st_size for file in (tmp_path / "out").iterdir()) < 42_000


def test_a_folder_with_another_checkpoint(cli, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    torch.save({"w": torch.ones(2)}, source)
    convert(cli, source, out, "safetensors", "--shard-size", "1kB")
    variant = out / "model-00001-of-00001.fp16.safetensors"
    variant.touch()
    convert(cli, source, out / "model.safetensors.index.json", "safetensors", "--shard-size", "1kB", "--overwrite")
    files = sorted(out.iterdir())
    assert variant in files and len(files) == 3
    assert "--overwrite" in convert(cli, source, out, "safetensors", status=2).stderr
    assert "--overwrite" in convert(cli, source, out, "dcp", status=2).stderr
    assert "readers would take it instead" in convert(cli, source, out, "torch", "--overwrite", status=2).stderr
    assert "name the folder" in convert(cli, source, files[-1], "safetensors", "--overwrite", status=2).stderr
    assert sorted(out.iterdir()) == files
    assert "now take .metadata" in convert(cli, source, out / ".metadata", "dcp", "--overwrite").stderr
    convert(cli, source, f"{tmp_path}/new/", "torch")
    assert os.listdir(tmp_path / "new") == ["pytorch_model.bin"]


def test_a_cast_says_what_it_cannot_reach(cli, tmp_path):
    torch.save({"module": torch.nn.Linear(2, 2), "epoch": 1}, tmp_path / "in")
    warning = convert(cli, tmp_path / "in", tmp_path / "out", "dcp", "--dtype", "float16").stderr
    assert warning.endswith("kept the dtype of module: tensors inside an object or a tuple are not cast\n")


def test_progress_shows_on_a_terminal_alone(cli, tmp_path):
    torch.save({"w": torch.ones(1000)}, tmp_path / "in")
    assert convert(cli, tmp_path / "in", tmp_path / "quiet", "dcp").stderr == ""
    ours, theirs = pty.openpty()
    subprocess.run(
        [cli.path, "checkpoint", "convert", "in", "out", "--to", "dcp"], cwd=tmp_path, stderr=theirs, check=True
    )
    os.write(theirs, b"$")  # A terminal passes text on in pieces, so this marks the end.
    shown = b"".join(iter(lambda: os.read(ours, 1), b"$"))
    assert b"% " in shown and b"of 3.91 KiB" in shown and shown.endswith(b"\r\x1b[K")


@pytest.mark.parametrize("is_in_tuple", [False, True])
def test_a_tensor_larger_than_the_memory_is_streamed(cli, tmp_path, is_in_tuple):
    if cli.path.parts[-3] != "release":
        pytest.skip("a sanitizer takes memory of its own")
    tensor = torch.arange(80_000_000, dtype=torch.int32).view(8000, 10000).T
    torch.save({"w": (tensor,) if is_in_tuple else tensor}, tmp_path / "0")
    # A small process starts it, since a child is charged with its parent's peak.
    launcher = (
        "import os, sys; _, status, use = os.wait4(os.spawnv(1, sys.argv[1], sys.argv[1:]), 0); print(status, use[2])"
    )
    for step, flags in enumerate([["dcp", "--ranks", "2:1"], ["dcp" if is_in_tuple else "safetensors"], ["torch"]]):
        call = [cli.path, "checkpoint", "convert", str(step), str(step + 1), "--to", *flags]
        done = subprocess.run([sys.executable, "-c", launcher, *call], cwd=tmp_path, capture_output=True, text=True)
        status, kilobytes = done.stdout.split()[-2:]
        assert status == "0" and int(kilobytes) < 100_000
    loaded = torch.load(tmp_path / "3", mmap=True)["w"]
    assert torch.equal(loaded[0] if is_in_tuple else loaded, tensor)
