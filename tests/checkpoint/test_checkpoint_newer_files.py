"""Files from releases that are newer than this one."""

import json
import pickle
import struct

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from states import assert_holds, convert, facts, listing, load_dcp, random_bits, repack

from metatrace.checkpoint import FileSystemReader

KNOWN = {"w": torch.arange(4.0)}


def test_every_dtype_that_pytorch_can_save(cli, tmp_path):
    dtypes = {dtype for dtype in vars(torch).values() if isinstance(dtype, torch.dtype)}
    state = {str(dtype): random_bits(dtype, 3, 2) for dtype in dtypes & torch.storage._new_dtypes()}
    torch.save(state, tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "dcp", "dcp", "--ranks", "2")
    convert(cli, tmp_path / "dcp", tmp_path / "out", "torch")
    out = torch.load(tmp_path / "out")
    assert len(state) > 10 and all(out[key].dtype == tensor.dtype for key, tensor in state.items())
    assert all(torch.equal(out[key].view(torch.uint8), tensor.view(torch.uint8)) for key, tensor in state.items())


def with_new_dtype(path):
    torch.save(KNOWN | {"new": torch.ones(4).to(torch.float8_e5m2)}, path)
    repack(path, lambda name, data: data.replace(b"float8_e5m2", b"float8_e2m5"))
    return "float8_e2m5"


def with_new_storage_class(path):
    torch.save(KNOWN | {"new": torch.ones(4).half()}, path)
    repack(path, lambda name, data: data.replace(b"HalfStorage", b"QuadStorage"))
    return "QuadStorage"


def dcp_with_new_dtype(path):
    dcp.save(KNOWN | {"new": torch.ones(4).to(torch.float8_e5m2)}, checkpoint_id=path)
    (path / ".metadata").write_bytes((path / ".metadata").read_bytes().replace(b"float8_e5m2", b"float8_e2m5"))
    return "float8_e2m5"


def safetensors_with_six_bits(path):
    entries = {"w": ("F32", [0, 16]), "new": ("F6_E2M3", [16, 19])}
    header = json.dumps(
        {key: {"dtype": a, "shape": [4], "data_offsets": b} for key, (a, b) in entries.items()}
    ).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + KNOWN["w"].numpy().tobytes() + bytes(3))
    return "F6_E2M3"


@pytest.mark.parametrize(
    "write", [with_new_dtype, with_new_storage_class, dcp_with_new_dtype, safetensors_with_six_bits]
)
def test_a_tensor_of_an_unknown_dtype_leaves_the_others_readable(cli, tmp_path, write):
    name = write(source := tmp_path / "in")
    new = listing(cli, source, "--sha256")["tensors"]["new"]
    assert (new["dtype"], new["sizes"], new["sha256"]) == (name, [4], None)
    assert f"new (its dtype {name} is not known)" in convert(cli, source, tmp_path / "out", "dcp", status=2).stderr
    convert(cli, source, tmp_path / "out", "safetensors", "--exclude", "new")
    assert_holds(cli, tmp_path / "out", KNOWN)
    with pytest.warns(UserWarning, match="new is left out"):
        assert facts(load_dcp(None, FileSystemReader(source))) == facts(KNOWN)


def test_an_unknown_dtype_is_copied_between_torch_files_and_never_called_equal_unread(cli, tmp_path):
    with_new_dtype(tmp_path / "in")
    convert(cli, tmp_path / "in", tmp_path / "out", "torch", "--dtype", "bf16")
    repack(tmp_path / "out", lambda name, data: data.replace(b"float8_e2m5", b"float8_e5m2"))
    assert torch.load(tmp_path / "out")["new"].float().tolist() == [1] * 4
    safetensors_with_six_bits(tmp_path / "six")
    assert "unknown" in cli.run("checkpoint", "diff", tmp_path / "six", tmp_path / "six", status=3).stderr


@pytest.mark.parametrize("version, status", [("1.7.0", 0), ("2.0.0", 2), ("10.0.0", 2)])
def test_a_dcp_of_a_newer_major_version_is_refused(cli, tmp_path, version, status):
    dcp.save(KNOWN, checkpoint_id=tmp_path / "dcp")
    metadata = pickle.loads((tmp_path / "dcp/.metadata").read_bytes())
    metadata.version = version
    (tmp_path / "dcp/.metadata").write_bytes(pickle.dumps(metadata))
    save_file(KNOWN, tmp_path / "slices", {"DCP_VERSION": version})
    for name in "dcp", "slices":
        assert (f"version {version}" in cli.run("checkpoint", "verify", tmp_path / name, status=status).stderr) == bool(
            status
        )


def test_a_torch_file_that_is_too_new_for_pytorch_is_refused(cli, tmp_path):
    torch.save(KNOWN, tmp_path / "in")
    repack(tmp_path / "in", lambda name, data: b"11\n" if name.endswith("/version") else data)
    with pytest.raises(RuntimeError, match="version 11"):
        torch.load(tmp_path / "in")
    assert "version 11" in cli.run("checkpoint", "list", tmp_path / "in", status=2).stderr
