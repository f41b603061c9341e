"""What PyTorch and the safetensors package write, read by the program. F numbers are the statements on file formats."""

import argparse
import collections
import io
import json
import os
import pickle
import struct
import tarfile
import zipfile

import numpy
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from states import assert_holds, every_dtype, flip, listing, random_bits, repack, training_state, views
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.filesystem import SerializationFormat


def everything():
    wide = [torch.complex128, torch.complex32]
    return {"dtypes": every_dtype() | every_dtype(wide), "views": views()} | training_state()


def refusal(cli, path):
    return cli.run("checkpoint", "list", path, "--sha256", status=2).stderr


@pytest.mark.parametrize(
    "options",
    [{}, {"thread_count": 3}, {"single_file_per_rank": False}, {"_extensions": [ZStandard()]}],
    ids=["plain", "threads", "file_per_item", "zstd"],
)
def test_a_distributed_checkpoint(cli, tmp_path, options):  # F13, F14, F16
    state = everything()
    dcp.save(state, storage_writer=dcp.FileSystemWriter(tmp_path, **options))
    assert_holds(cli, tmp_path, state)
    assert listing(cli, tmp_path / ".metadata") == listing(cli, f"{tmp_path}/") == listing(cli, tmp_path)


def test_the_safetensors_mode_that_pytorch_cannot_read(cli, tmp_path):  # F26
    state = {"step": 3, "a": torch.randn(3, 2), "b": torch.arange(5)}
    dcp.save(state, storage_writer=dcp.FileSystemWriter(tmp_path, serialization_format=SerializationFormat.SAFETENSORS))
    assert_holds(cli, tmp_path, state)
    cli.run("checkpoint", "verify", tmp_path)


def test_an_unknown_transform_is_named(cli, tmp_path):  # F16
    dcp.save({"w": torch.ones(2)}, storage_writer=dcp.FileSystemWriter(tmp_path, _extensions=[ZStandard()]))
    metadata = tmp_path / ".metadata"
    metadata.write_bytes(metadata.read_bytes().replace(b"stream.zstd/1", b"stream.zstd/2"))
    assert "w: it is stored through the unknown transform 'stream.zstd/2'" in refusal(cli, tmp_path)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("is_zip", [True, False], ids=["zip", "legacy"])
def test_torch_save(cli, tmp_path, protocol, is_zip):  # F12, F17, F19, F20, F22
    state = everything()
    torch.save(state, tmp_path / "s", pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
    assert_holds(cli, tmp_path / "s", state)
    storages = collections.defaultdict(set)
    for key, tensor in listing(cli, tmp_path / "s")["tensors"].items():
        storages[tensor["storage"]].add(key.removeprefix("views."))
    on_base = {"base", "transposed", "stepped", "expanded", "element", "no_rows", "overlapping"}
    assert [keys for keys in storages.values() if len(keys) > 1] == [on_base, {"model.0.weight", "model.2.weight"}]


def test_a_zip_repacked_with_deflate(cli, tmp_path):  # F17
    torch.save(views(), tmp_path / "s")
    repack(tmp_path / "s", method=zipfile.ZIP_DEFLATED)
    assert_holds(cli, tmp_path / "s", views())


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_a_zip_as_archivers_leave_it(cli, tmp_path, separator):
    """With folders, macOS's entries, ZIP64 blocks, and a comment that holds the signature of the end record."""
    state = {"w": torch.randn(3, 2)}
    torch.save(state, tmp_path / "s")
    with zipfile.ZipFile(tmp_path / "s") as source, zipfile.ZipFile(tmp_path / "t", "w") as target:
        target.mkdir("modèle")
        for name in reversed(source.namelist()):
            with target.open(f"modèle/{name}".replace("/", separator), "w", force_zip64=True) as member:
                member.write(source.read(name))
            target.writestr("__MACOSX/modèle/{}/._{}".format(*name.rsplit("/", 1)), b"\0\5\x16\7")
        target.comment = b"PK\5\6 starts the record that this follows, as does PK\5\6"
    assert_holds(cli, tmp_path / "t", state)


def test_a_zip_with_two_members_of_one_name(cli, tmp_path, tiny):
    """PyTorch would read the first, and Python's zipfile the second."""
    torch.save({"w": torch.ones(2)}, tmp_path / "s")
    with zipfile.ZipFile(tmp_path / "s", "a") as archive:
        archive.writestr("s/data/0", bytes(8))
    assert "s/data/0 is there twice" in refusal(cli, tmp_path / "s")
    (tmp_path / "t").write_bytes(tiny.read_bytes())
    with zipfile.ZipFile(tmp_path / "t", "a") as archive:
        archive.writestr(next(name for name in archive.namelist() if name.endswith("weights_config.json")), "{}")
    assert "is there twice" in cli.run("dump", tmp_path / "t", status=2).stderr


class Holes(io.FileIO):
    """Leaves a hole in the file for each long write, which must be of zeros."""

    def write(self, data):
        if len(data) < 2**20:
            return super().write(data)
        self.seek(len(data), os.SEEK_CUR)
        return len(data)


def test_a_zip_beyond_4_gib(cli, tmp_path):  # F18
    with Holes(tmp_path / "s", "w") as file:
        torch.save({"large": torch.from_numpy(numpy.zeros(2**32 + 5, "uint8")), "after": torch.arange(5)}, file)
    assert listing(cli, tmp_path / "s")["tensors"]["large"]["sizes"] == [2**32 + 5]
    cli.run("checkpoint", "convert", tmp_path / "s", tmp_path / "t", "--to", "torch", "--only", "after")
    assert torch.load(tmp_path / "t")["after"].tolist() == [0, 1, 2, 3, 4]


def test_a_big_endian_file(cli, tmp_path):  # F17
    state = {"a": torch.randn(3, 4).T, "b": torch.arange(5, dtype=torch.int32), "c": torch.randn(2, dtype=torch.cfloat)}
    torch.save(state, tmp_path / "s")

    def swapped(name, data):
        if "/data/" in name:
            return b"".join(data[start : start + 4][::-1] for start in range(0, len(data), 4))
        return b"big" if name.endswith("byteorder") else b"0" if name.endswith("format_version") else data

    repack(tmp_path / "s", swapped)
    torch.testing.assert_close(torch.load(tmp_path / "s"), state, rtol=0, atol=0)
    assert_holds(cli, tmp_path / "s", state)
    cli.run("checkpoint", "convert", tmp_path / "s", tmp_path / "t", "--to", "torch")
    torch.testing.assert_close(torch.load(tmp_path / "t"), state, rtol=0, atol=0)


def test_crcs_are_checked_unless_the_writer_had_them_off(cli, tmp_path):  # F10
    state = {"w": torch.randn(4)}
    torch.save(state, tmp_path / "on")
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(state, tmp_path / "off")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_holds(cli, tmp_path / "off", state)
    assert "No CRC is recorded for 16 B" in cli.run("checkpoint", "verify", tmp_path / "off").stdout
    flip(tmp_path / "on", state["w"])
    assert "on: w: the zip member on/data/0 fails its CRC check" in refusal(cli, tmp_path / "on")
    assert listing(cli, tmp_path / "on")["tensors"]["w"]["sizes"] == [4]  # F11


class Tagged(torch.Tensor):
    pass


@pytest.mark.filterwarnings("ignore")
def test_every_kind_of_tensor(cli, tmp_path):  # F20
    from torch.testing._internal.two_tensor import TwoTensor

    dense = torch.eye(4, 6, dtype=torch.float64)
    with_state = torch.nn.Parameter(dense.clone())
    with_state.tag = "x"
    plain = {"parameter": torch.nn.Parameter(dense), "with_state": with_state, "subclass": dense.as_subclass(Tagged)}
    others = {
        "coo": dense.to_sparse(),
        "csr": dense.to_sparse_csr(),
        "meta": dense.to("meta"),
        "wrapper": TwoTensor(dense, dense),
    }
    torch.save(plain, tmp_path / "plain")
    assert_holds(cli, tmp_path / "plain", dict.fromkeys(plain, dense))
    torch.save(others | {"nested": torch.nested.nested_tensor([dense, dense[:1]])}, tmp_path / "others")
    listed = listing(cli, tmp_path / "others", "--sha256")
    assert listed["bytes_items"] == ["nested"] and listed["tensors"].keys() == others.keys()
    for tensor in listed["tensors"].values():
        assert (tensor["dtype"], tensor["sizes"], tensor["sha256"]) == ("float64", [4, 6], None)
    assert listed["tensors"]["csr"]["unreadable"] == "it is sparse"

    convert = "checkpoint", "convert", tmp_path / "others", tmp_path / "out", "--to"
    assert "cannot hold coo (it is sparse) and 3 more" in cli.run(*convert, "dcp", status=2).stderr
    cli.run(*convert, "torch")
    copied = torch.load(tmp_path / "out", weights_only=False)
    assert all(
        torch.equal(each, dense) for each in (copied["coo"].to_dense(), copied["wrapper"].b, copied["nested"][0])
    )


def test_dictionaries_of_any_class_and_key(cli, tmp_path):
    one = torch.ones(1)
    state = {
        "default": collections.defaultdict(list, a=one),
        "counter": collections.Counter({30: 1}),
        "keys": {None: one, True: one, 2.0: one, 1e-8: one, (1, "a"): one, -(2**70): one},
        "tuple": (one, {"a": one}),
        "object": argparse.Namespace(w=one),
    }
    torch.save(state, tmp_path / "s")
    assert_holds(cli, tmp_path / "s", state)
    torch.save(one, tmp_path / "bare")
    assert_holds(cli, tmp_path / "bare", {"value": one})


class Outer:
    class Inner:
        pass


def test_a_nested_class_is_copied_from_a_later_protocol(cli, tmp_path):
    torch.save({"inner": Outer.Inner()}, tmp_path / "s", pickle_protocol=4)
    cli.run("checkpoint", "convert", tmp_path / "s", tmp_path / "t", "--to", "torch")
    assert type(torch.load(tmp_path / "t", weights_only=False)["inner"]) is Outer.Inner


class Runs:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


def test_no_code_is_run(cli, tmp_path):  # F9
    marker = tmp_path / "marker"
    state = {"w": torch.ones(2), "trap": Runs(marker)}
    torch.save(state, tmp_path / "s")
    dcp.save(state, checkpoint_id=tmp_path / "d")
    for source in "sd":
        assert "posix.mkdir(" in cli.run("checkpoint", "list", tmp_path / source).stdout
        cli.run("checkpoint", "convert", tmp_path / source, tmp_path / f"{source}.out", "--to", "dcp")
    (tmp_path / "d/.metadata").write_bytes(pickle.dumps(Runs(marker)))
    assert "it is a pickle of posix.mkdir" in refusal(cli, tmp_path / "d")
    assert not marker.exists()


def test_what_would_grow_without_end_is_refused(cli, tmp_path):  # F9
    doubling, circle = {"w": torch.ones(1)}, {}
    for _ in range(40):
        doubling = {"a": doubling, "b": doubling}
    circle["again"] = circle
    cases = [
        (doubling, "more than 2,000,000 keys"),
        (circle, "holds itself"),
        ({"w": torch.ones(1).expand(2**40)}, "expanded to more than 4 GiB"),
        ({"a.b": 1, "a": {"b": 2}}, "two items have the key a.b"),
    ]
    for state, message in cases:
        torch.save(state, tmp_path / "s")
        assert message in refusal(cli, tmp_path / "s")


@pytest.mark.parametrize("opening, closing", [(b"}X\1\0\0\0k", b"s"), (b"]", b"a")], ids=["dicts", "lists"])
def test_a_pickle_may_be_1000_deep(cli, tmp_path, opening, closing):
    def nested(depth):
        def wrapped(name, data):
            return data[:2] + opening * depth + data[2:-1] + closing * depth + b"." if name == "s/data.pkl" else data

        torch.save(torch.ones(2), tmp_path / "s")
        repack(tmp_path / "s", wrapped)
        return tmp_path / "s"

    for target in "torch", "dcp":
        cli.run("checkpoint", "convert", nested(1000), tmp_path / target, "--to", target)
        cli.run("checkpoint", "diff", tmp_path / "s", tmp_path / target)
    assert "more than 1000 deep" in refusal(cli, nested(1001))


def test_json_may_be_1000_deep(cli, tmp_path, shards):
    index = tmp_path / "model.safetensors.index.json"
    rest = index.read_text()[1:]
    index.write_text('{"metadata": ' + "[" * 999 + "0" + "]" * 999 + "," + rest)
    assert_holds(cli, index, shards)
    index.write_text('{"metadata": ' + "[" * 1024 + "0" + "]" * 1024 + "," + rest)
    assert "more than 1,000 deep" in refusal(cli, index)


@pytest.mark.parametrize(
    "save", [torch.save, save_file, lambda state, path: dcp.save(state, checkpoint_id=path)], ids=["pt", "st", "dcp"]
)
def test_a_tensor_may_have_64_dimensions(cli, tmp_path, save):
    for rank in 64, 65:
        save({"w": torch.empty([1] * rank)}, tmp_path / str(rank))
    assert listing(cli, tmp_path / "64", "--sha256")["tensors"]["w"]["sizes"] == [1] * 64
    assert "more than 64 dimensions" in refusal(cli, tmp_path / "65")


def test_a_total_that_overflows_is_refused(cli, tmp_path):
    half = torch.empty(2**62, dtype=torch.uint8, device="meta")
    torch.save({"a": half, "b": half[1:]}, tmp_path / "s")
    assert listing(cli, tmp_path / "s")["tensors"]["b"]["sizes"] == [2**62 - 1]
    torch.save({"a": half, "b": half}, tmp_path / "s")
    assert "together overflow 64 bits" in refusal(cli, tmp_path / "s")


@pytest.mark.parametrize(
    "dtype, shape, message",
    [("U8", [2**32, 2**31], "overflow 64 bits"), ("U8", [2**63], "overflows 64 bits")],
)
def test_safetensors_entries_that_are_refused(cli, tmp_path, dtype, shape, message):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, 3]}}).encode()
    (tmp_path / "s").write_bytes(struct.pack("<Q", len(header)) + header + bytes(3))
    assert message in refusal(cli, tmp_path / "s")


def test_safetensors(cli, tmp_path):  # F23
    state = every_dtype() | {"scalar": torch.tensor(2.0), "empty": torch.ones(0, 3), 'a "name"\n': torch.ones(1)}
    save_file(state, tmp_path / "s")
    assert_holds(cli, tmp_path / "s", state)


@pytest.fixture
def shards(tmp_path):
    state = {f"layer.{number}": random_bits(torch.bfloat16, 3, 2) for number in range(3)}
    files = {key: f"model-0000{number + 1}-of-00003.safetensors" for number, key in enumerate(state)}
    for key, name in files.items():
        save_file({key: state[key]}, tmp_path / name)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return state


def test_shards_with_and_without_their_index(cli, tmp_path, shards):  # F24
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps(json.loads(index.read_text()), indent=2), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "._model-00001-of-00003.safetensors").write_bytes(b"\0\5\x16\7")
    assert_holds(cli, tmp_path, shards)
    assert_holds(cli, index, shards)
    index.unlink()
    assert_holds(cli, tmp_path, shards)
    (tmp_path / "model-00002-of-00003.safetensors").unlink()
    assert "model-00002-of-00003.safetensors: it is missing" in refusal(cli, tmp_path)


def test_verify_names_every_bad_shard(cli, tmp_path, shards):
    (tmp_path / "model-00001-of-00003.safetensors").unlink()
    last = tmp_path / "model-00003-of-00003.safetensors"
    last.write_bytes(last.read_bytes()[:-1])
    first, second = json.loads(cli.run("checkpoint", "verify", tmp_path, "--format=json", status=1).stdout)["problems"]
    assert "00001-of-00003.safetensors: it cannot be read" in first and "00003.safetensors: it is cut short" in second


def test_slices_that_ranks_wrote(cli, tmp_path):  # F25
    whole, shared = torch.randn(5, 4), torch.arange(3)
    for rank, (row, column) in enumerate([(0, 0), (0, 2), (3, 0), (3, 2)]):
        offsets = {"w": {"saved_offsets": [row, column]}, "shared": {"saved_offsets": [0]}}
        save_file(
            {"w": whole[row : row + 3, column : column + 2].contiguous(), "shared": shared},
            tmp_path / f"shard-0000{rank + 1}-model-00001-of-00001.safetensors",
            {"DCP_SHARDING_INFO": json.dumps(offsets)},
        )
    assert_holds(cli, tmp_path, {"w": whole, "shared": shared})
    second = tmp_path / "shard-00002-model-00001-of-00001.safetensors"
    assert "do not say how many ranks saved" in cli.run("checkpoint", "list", second).stderr
    second.unlink()
    verify = "checkpoint", "verify", tmp_path
    assert "no file from rank 1" in cli.run(*verify, status=1).stdout
    assert "w: no saved chunk holds 6 of the 20" in cli.run(*verify, "--source-ranks", 3, status=1).stdout


def test_what_pytorchs_hugging_face_writer_makes(cli, tmp_path):  # F25
    state = {"a": torch.randn(3, 2), "b": torch.arange(4)}
    dcp.save(state, storage_writer=dcp.HuggingFaceStorageWriter(str(tmp_path), {"a": 1, "b": 2}))
    assert_holds(cli, tmp_path, state)


def tar_bytes():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("storages"))
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "HTML page"),
        (b'{"architectures": []}', "has no weight_map"),
        (tar_bytes(), "tar file"),  # F22
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(cli, tmp_path, content, message):
    (tmp_path / "model.pt").write_bytes(content)
    assert message in refusal(cli, tmp_path / "model.pt")


def torchscript_bytes(folder):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in "data.pkl", "constants.pkl":
            archive.writestr(folder + name, pickle.dumps((), 2))
    return buffer.getvalue()


STAND_INS = [
    (b"version https://git-lfs.github.com/spec/v1\r\n", "Git LFS pointer"),
    (b"\xef\xbb\xbf<!-- proxy -->\n<HTML>" + b"<p>Denied</p>" * 1000, "HTML page"),
    (b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>', "XML document"),
]
PROGRAMS = [(torchscript_bytes("model/"), "TorchScript"), (torchscript_bytes(""), "TorchScript")]


@pytest.mark.parametrize("content, message", STAND_INS + PROGRAMS, ids=lambda each: each if type(each) is str else "")
def test_a_shard_is_named_for_what_it_is(cli, tmp_path, shards, content, message):
    shard = tmp_path / "model-00002-of-00003.safetensors"
    shard.write_bytes(content)
    assert message in refusal(cli, tmp_path).partition(shard.name)[2]
    assert message in cli.run("checkpoint", "verify", tmp_path, status=1).stdout
    assert message in cli.run("annotate", shard, "-o", tmp_path / "out", status=2).stderr


@pytest.mark.parametrize("content, message", STAND_INS, ids=lambda each: each if type(each) is str else "")
def test_a_ranks_data_file_is_named_for_what_it_is(cli, tmp_path, content, message):
    dcp.save({"w": torch.ones(2)}, checkpoint_id=tmp_path)
    (tmp_path / "__0_0.distcp").write_bytes(content)
    assert message in refusal(cli, tmp_path).partition("__0_0.distcp")[2]
    assert message in cli.run("checkpoint", "verify", tmp_path, status=1).stdout


@pytest.mark.parametrize("length", [8, 128], ids=["like_onnx", "like_a_pickle"])
def test_a_safetensors_file_is_no_model(cli, tmp_path, length):
    (tmp_path / "s").write_bytes(struct.pack("<Q", length) + b"{}".ljust(length))
    assert "it is a safetensors checkpoint" in cli.run("dump", tmp_path / "s", status=2).stderr


def test_folders_that_are_ambiguous_or_unfinished(cli, tmp_path, tiny):
    assert ".pt2 file of torch.export" in refusal(cli, tiny)
    assert "a folder with no checkpoint" in refusal(cli, tmp_path)
    for name in "a.pt", "b.pt":
        torch.save({}, tmp_path / name)
    assert "several checkpoints, such as a.pt and b.pt" in refusal(cli, tmp_path)
    (tmp_path / "__0_0.distcp").touch()
    assert "the save never finished" in refusal(cli, tmp_path)
    for name in "a.safetensors", "b.safetensors":
        save_file({"w": torch.ones(1)}, tmp_path / name)
    assert "b.safetensors: it holds w, and so does a.safetensors" in refusal(cli, tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(cli, tmp_path / "pipe")
