"""States to save, and what PyTorch says that they hold."""

import hashlib
import json
import zipfile

import torch

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16, *FLOAT8]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint64, torch.uint32, torch.uint16, torch.uint8]
IN_SAFETENSORS = [*FLOATS, *INTEGERS, torch.complex64, torch.float8_e8m0fnu, torch.float4_e2m1fn_x2]


def random_bits(dtype, *sizes):
    """Any bits at all, so NaNs with payloads too."""
    return torch.randint(256, (*sizes[:-1], sizes[-1] * dtype.itemsize), dtype=torch.uint8).view(dtype)


def every_dtype(dtypes=IN_SAFETENSORS):
    torch.manual_seed(0)
    return {str(dtype)[6:]: random_bits(dtype, 5, 4) for dtype in dtypes} | {"bool": torch.rand(7) < 0.5}


def views():
    torch.manual_seed(1)
    base, pairs = torch.randn(11, 6), torch.randn(3, 4, dtype=torch.complex64)
    return {
        "base": base,
        "transposed": base.T,
        "stepped": base[1::3, ::2],
        "expanded": base[:, :1].expand(11, 4),
        "element": base[2, 3],
        "no_rows": base[:0],
        "overlapping": base.as_strided((4, 5), (2, 1), 3),
        "channels_last": torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        "conj": pairs.conj(),
        "neg": torch.randn(5)._neg_view(),
        "large_transposed": torch.randn(700, 900).T,
    }


def training_state():
    torch.manual_seed(2)
    model = torch.nn.Sequential(torch.nn.Embedding(9, 4), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 9))
    model[2].weight = model[0].weight
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.arange(6)).square().sum().backward()
    optimizer.step()
    return {"model": model.state_dict(), "optim": optimizer.state_dict(), "epoch": 3, "name": "Zoë", "none": {}}


class Mirrored(dict):
    """Holds each item as an attribute too, as EasyDict does."""

    def __init__(self, items=()):
        super().__init__(items)
        vars(self).update(self)


class OwnAttributes(dict):
    """Is its own dict of attributes."""

    def __init__(self, items=()):
        super().__init__(items)
        self.__dict__ = self


def bytes_of(tensor):
    plain = tensor.detach().resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)
    return plain.reshape(-1).view(torch.uint8).numpy().tobytes() if tensor.numel() else b""


def flat(state):
    from torch.distributed.checkpoint._nested_dict import flatten_state_dict

    return flatten_state_dict(state)[0]


def facts(state):
    """Each tensor's dtype, sizes and digest, and each other value."""

    def of(value):
        if not isinstance(value, torch.Tensor):
            return value
        return str(value.dtype)[6:], list(value.shape), hashlib.sha256(bytes_of(value)).hexdigest()

    return {key: of(value) for key, value in flat(state).items()}


def convert(cli, source, target, to, *flags, status=0):
    return cli.run("checkpoint", "convert", source, target, "--to", to, *flags, status=status)


def listing(cli, path, *flags):
    return json.loads(cli.run("checkpoint", "list", path, "--format", "json", *flags).stdout)


def assert_holds(cli, path, state):
    listed, expected = listing(cli, path, "--sha256"), facts(state)
    tensors = {key: (found["dtype"], found["sizes"], found["sha256"]) for key, found in listed["tensors"].items()}
    assert tensors == {key: expected[key] for key, value in flat(state).items() if isinstance(value, torch.Tensor)}
    assert sorted(listed["bytes_items"]) == sorted(expected.keys() - tensors.keys())


def load_dcp(path, reader=None):
    """By PyTorch alone, unless another reader is given."""
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.default_planner import _EmptyStateDictLoadPlanner
    from torch.distributed.checkpoint.state_dict_loader import _load_state_dict

    state = {}
    _load_state_dict(state, reader or dcp.FileSystemReader(path), planner=_EmptyStateDictLoadPlanner(), no_dist=True)
    return state


def repack(path, change=lambda name, data: data, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as source:
        members = {name: change(name, source.read(name)) for name in source.namelist()}
    with zipfile.ZipFile(path, "w", method) as target:
        for name, data in members.items():
            target.writestr(name, data)


def flip(path, marker):
    """Changes one bit of the bytes of a tensor that the file holds."""
    data = bytearray(path.read_bytes())
    data[data.index(bytes_of(marker))] ^= 1
    path.write_bytes(data)
