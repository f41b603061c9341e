"""Our writer and reader inside `torch.distributed.checkpoint`."""

import argparse
import io
import os
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from states import FLOATS, INTEGERS, every_dtype, facts, flip, load_dcp, training_state, views
from torch.distributed.checkpoint._extension import ZStandard
from torch.testing._internal.two_tensor import TwoTensor

import metatrace
from metatrace.checkpoint import FileSystemReader, FileSystemWriter


def save(state, path, planner=None, **options):
    dcp.save(state, storage_writer=FileSystemWriter(path, **options), planner=planner)


def load(state, path, planner=None, **options):
    dcp.load(state, storage_reader=FileSystemReader(path, **options), planner=planner)
    return state


def fails(message):
    return pytest.raises(dcp.CheckpointException, match=message)


def test_it_takes_pytorchs_arguments():
    import inspect

    for ours, theirs in (FileSystemWriter, dcp.FileSystemWriter), (FileSystemReader, dcp.FileSystemReader):
        expected = list(inspect.signature(theirs).parameters)
        assert list(inspect.signature(ours).parameters)[: len(expected)] == expected
    assert metatrace.checkpoint.FileSystemWriter is FileSystemWriter
    with pytest.raises(metatrace.Unsupported, match="safetensors"):  # F26
        FileSystemWriter("unused", serialization_format=dcp.filesystem.SerializationFormat.SAFETENSORS)
    with pytest.raises(metatrace.InputError, match="no path of the file system"):
        FileSystemReader("s3://bucket/name")


@pytest.mark.parametrize(
    "options",
    [{}, {"thread_count": 3}, {"single_file_per_rank": False, "sync_files": False}, {"_extensions": [ZStandard()]}],
    ids=["plain", "threads", "file_per_item", "zstd"],
)
def test_each_side_reads_the_other(tmp_path, options):
    state = {"dtypes": every_dtype(), "views": views()} | training_state()
    save(state, tmp_path / "ours", **options)
    dcp.save(state, storage_writer=dcp.FileSystemWriter(tmp_path / "theirs", **options))
    assert facts(load_dcp(tmp_path / "ours")) == facts(state)
    for name in "ours", "theirs":
        assert facts(load_dcp(None, FileSystemReader(tmp_path / name))) == facts(state)


def test_the_reader_takes_the_other_formats(tmp_path):
    state = training_state()
    torch.save(state, tmp_path / "s.pt")
    assert facts(load_dcp(None, FileSystemReader(tmp_path / "s.pt"))) == facts(state)
    save_file({"w": torch.arange(3)}, tmp_path / "s.safetensors")
    assert load({"w": torch.zeros(3)}, tmp_path / "s.safetensors")["w"].tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_load_converts_as_copy_does(tmp_path):  # P11
    dtypes = [*FLOATS, *INTEGERS, torch.bool, torch.complex64, torch.complex128]
    numbers = torch.tensor([[0, 1, 2.5, 3.75], [100, 17, 0.25, 127]])
    pairs = [(a, b) for a in dtypes for b in dtypes if b.is_complex or not a.is_complex]
    state = {f"{a} {b}": numbers.to(a).clamp(max=100) if a == torch.float32 else (numbers / 2).to(a) for a, b in pairs}
    state |= {"negative": torch.tensor([-1, -128, 127]), "conj": torch.tensor([1 + 2j])}

    def destinations():
        own = {"negative": torch.zeros(3, dtype=torch.int8), "conj": torch.tensor([0j], dtype=torch.cdouble).conj()}
        return {f"{a} {b}": torch.zeros(4, 2, dtype=b).T for a, b in pairs} | own

    save(state, tmp_path)
    expected = {key: tensor.copy_(state[key]) for key, tensor in destinations().items()}
    assert facts(load(destinations(), tmp_path)) == facts(expected)


@pytest.mark.parametrize(
    "value, dtype",
    [(70000.0, torch.half), (-300, torch.int8), (-1, torch.uint8), (128.0, torch.int8), (float("nan"), torch.int64)],
    ids=str,
)
def test_a_load_refuses_a_value_that_the_destination_cannot_hold(tmp_path, value, dtype):
    save({"w": torch.tensor([1, value])}, tmp_path)
    with fails("w: its value .* is beyond the range"):
        load({"w": torch.zeros(2, dtype=dtype)}, tmp_path)


def test_a_load_counts_as_a_write_for_autograd(tmp_path):
    save({"w": torch.ones(2)}, tmp_path)
    weight = torch.zeros(2, requires_grad=True)
    loss = weight.square().sum()
    load({"w": weight}, tmp_path)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_destinations_that_share_memory_get_the_last_item(tmp_path):
    save({"a": torch.zeros(4_000_000), "b": torch.ones(4_000_000), "c": torch.arange(4.0)}, tmp_path, sync_files=False)
    tied = torch.empty(4_000_000)
    for _ in range(4):
        load({"a": tied.fill_(2), "b": tied}, tmp_path, thread_count=2)
        assert tied.unique().tolist() == [1]
    with fails("c: several elements of its destination"):
        load({"c": torch.zeros(1).expand(4)}, tmp_path)


def test_a_cached_plan_serves_the_next_save(tmp_path):  # P7
    planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
    for step in range(3):
        save({"w": torch.full((2,), step)}, tmp_path, planner)
        assert load_dcp(tmp_path)["w"].tolist() == [step, step] and len(os.listdir(tmp_path)) == 2


def test_bytes_of_a_planners_own_are_no_damage(cli, tmp_path):
    class Raw(dcp.DefaultSavePlanner):
        def transform_object(self, item, value):
            return io.BytesIO(value)

    save({"note": b"{}"}, tmp_path, Raw())
    assert "note is no archive of torch.save" in cli.run("checkpoint", "verify", tmp_path).stderr


def test_overwriting_warns_or_is_refused(tmp_path):  # F1
    save({"w": torch.zeros(2)}, tmp_path)
    with fails("overwriting is off"):
        save({"w": torch.ones(2)}, tmp_path, overwrite=False)
    with pytest.warns(UserWarning, match="will be replaced"):
        save({"w": torch.ones(2)}, tmp_path)
    assert len(os.listdir(tmp_path)) == 2 and load_dcp(tmp_path)["w"].tolist() == [1, 1]


def test_an_error_in_any_thread_commits_nothing(tmp_path):  # F7
    together = threading.Barrier(2)

    class Failing(dcp.DefaultSavePlanner):
        def resolve_data(self, item):
            together.wait(60)
            if threading.current_thread() is not threading.main_thread():
                raise OSError("the worker failed")
            return super().resolve_data(item)

    with fails("the worker failed"):
        save({"a": torch.ones(2), "b": torch.ones(2)}, tmp_path, Failing(), thread_count=2)
    assert os.listdir(tmp_path) == []


def test_tensors_without_data_are_refused(tmp_path):
    freed = torch.ones(4)
    freed.untyped_storage().resize_(0)
    for tensor, message in (freed, "w: its storage was freed"), (torch.ones(2, device="meta"), "w: it is on the meta"):
        with fails(message):
            save({"w": tensor}, tmp_path)


def test_a_value_runs_no_code_unless_it_is_trusted(tmp_path):  # F9
    save({"args": argparse.Namespace(lr=1)}, tmp_path)
    with fails("args: it holds argparse.Namespace, so loading it could run code"):
        load({"args": None}, tmp_path)
    with torch.serialization.safe_globals([argparse.Namespace]):
        assert load({"args": None}, tmp_path)["args"].lr == 1
    assert load({"args": None}, tmp_path, weights_only=False)["args"].lr == 1


def test_a_flipped_bit_and_a_gap_are_errors(tmp_path):  # F10, P11
    class Half(dcp.DefaultSavePlanner):
        def create_global_plan(self, plans):
            plans, metadata = super().create_global_plan(plans)
            metadata.state_dict_metadata["w"].size = torch.Size([8])
            return plans, metadata

    state = {"w": torch.randn(4)}
    save(state, tmp_path / "half", Half())
    with fails("w: no saved chunk holds 4 of the 8"):
        load({"w": torch.zeros(8)}, tmp_path / "half")
    save(state, tmp_path / "flipped")
    flip(tmp_path / "flipped/__0_0.distcp", state["w"])
    with fails("fails its CRC"):
        load({"w": torch.zeros(4)}, tmp_path / "flipped")
    assert torch.equal(load({"w": torch.zeros(4)}, tmp_path / "flipped", check_crc=False)["w"][1:], state["w"][1:])


def test_a_planner_of_ones_own_is_called_for_one_item_at_a_time(tmp_path):
    calls = []

    class Doubling(dcp.DefaultLoadPlanner):
        def resolve_tensor(self, item):
            calls.append("resolve")
            return torch.empty(2)

        def commit_tensor(self, item, tensor):
            calls.append("commit")
            self.state_dict[item.dest_index.fqn].copy_(2 * tensor)

        def load_bytes(self, item, value):
            assert isinstance(value, io.BytesIO)
            super().load_bytes(item, value)

    save({"a": torch.ones(2), "b": torch.arange(2.0), "n": 1}, tmp_path)
    loaded = load({"a": torch.zeros(2), "b": torch.zeros(2), "n": 0}, tmp_path, Doubling())
    assert (loaded["a"].tolist(), loaded["b"].tolist(), loaded["n"]) == ([2, 2], [0, 2], 1)
    assert calls == ["resolve", "commit"] * 2


def test_a_subclass_is_saved_as_pytorch_saves_it(tmp_path):
    save({"w": TwoTensor(torch.ones(2), torch.arange(2.0))}, tmp_path)
    with torch.serialization.safe_globals([TwoTensor]):
        for reader in FileSystemReader, dcp.FileSystemReader:
            state = {"w": TwoTensor(torch.zeros(2), torch.zeros(2))}
            dcp.load(state, storage_reader=reader(tmp_path))
            assert (state["w"].a.tolist(), state["w"].b.tolist()) == ([1, 1], [0, 1])


@pytest.mark.parametrize("action", ["save", "load"])
def test_the_gil_is_released(tmp_path, action):
    """No switch is ever forced, so the other thread can run inside the library's call only if that lets go."""
    state = {"w": torch.ones(30_000_000)}
    save(state, tmp_path / "first", sync_files=False)
    names = {"save": "write_data", "load": "read_tensors"}
    seen, stop, main = set(), threading.Event(), threading.get_ident()

    def watch():
        while not stop.wait(0.001):
            seen.add(sys._current_frames()[main].f_code.co_name)

    watcher, interval = threading.Thread(target=watch), sys.getswitchinterval()
    watcher.start()
    sys.setswitchinterval(1000)
    try:
        save(state, tmp_path / "second", sync_files=False) if action == "save" else load(state, tmp_path / "first")
    finally:
        sys.setswitchinterval(interval)
        stop.set()
        watcher.join()
    assert names[action] in seen


def torchrun(ranks, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    call = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", f"--master-port={port}"]
    call += ["--master-addr=127.0.0.1", Path(__file__).with_name("fsdp_ranks.py"), *arguments]
    done = subprocess.run(
        call, capture_output=True, text=True, timeout=600, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def test_fsdp_with_adam_saved_by_four_ranks_and_loaded_by_three(cli, tmp_path):
    torchrun(4, "save", tmp_path)
    cli.run("checkpoint", "convert", tmp_path / "whole.pt", tmp_path / "converted", "--to", "dcp", "--ranks", "2,2:1")
    for name in "own-ours", "own-again":
        assert "rank: ranks 0 and 1" in cli.run("checkpoint", "verify", tmp_path / name).stderr
        assert len(list((tmp_path / name).iterdir())) == 8
    shutil.copy(tmp_path / "own-again/__3.metadata", tmp_path / "own-ours")
    assert "from another save" in cli.run("checkpoint", "verify", tmp_path / "own-ours", status=1).stdout
    for name in "theirs", "ours", "async", "archives":
        cli.run("checkpoint", "diff", tmp_path / "whole.pt", tmp_path / name)
    assert torchrun(3, "load", tmp_path).split("\n")[:-1] == [
        f"{reader} loaded {writer}"
        for writer in ("theirs", "ours", "async", "converted")
        for reader in ("theirs", "ours")
    ]
