"""No usual way of saving harms an older checkpoint, on whichever thread or process it runs."""

import concurrent.futures
import contextlib
import gzip
import json
import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import threading
import types
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import torch.package
from torch import nn

import metatrace

pytestmark = pytest.mark.filterwarnings("ignore")
X = (torch.ones(2),)


@pytest.fixture(autouse=True)
def in_a_folder_with_checkpoints(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "last", "last.npy", "last.npz":
        Path(name).write_bytes(b"weights")
    with h5py.File("last.h5", "w") as file:
        file["bias"] = [1, 2]
    dcp.save(nn.Linear(2, 2).state_dict(), checkpoint_id="run", no_dist=True)


def on_disk():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def into(write, mode="wb", opener=None):
    with (opener or open)("last", mode) as file:
        write(file)


def hdf5(state, mode):
    with h5py.File("last.h5", mode) as file:
        file.pop("bias", None)
        file["bias"] = state["bias"].numpy()


def package(state):
    with torch.package.PackageExporter("last") as exporter:
        exporter.extern("**")
        exporter.save_pickle("model", "state.pkl", state)


def holding(state):
    module = nn.Identity()
    module.register_buffer("bias", state["bias"])
    return module


def after(clear):
    return lambda state: (clear(), torch.save(state, "last"))


SAVES = {
    "torch.save": lambda state: torch.save(state, "last"),
    "torch.save to a file": lambda state: into(lambda file: torch.save(state, file)),
    "pickle": lambda state: into(lambda file: pickle.dump(state, file)),
    "gzip": lambda state: into(lambda file: pickle.dump(state, file), opener=gzip.open),
    "json": lambda state: into(lambda file: json.dump(state["bias"].tolist(), file), "w"),
    "np.save": lambda state: np.save("last.npy", state["bias"]),
    "np.savez": lambda state: np.savez("last.npz", **state),
    "np.savetxt": lambda state: np.savetxt("last", state["bias"]),
    "tofile": lambda state: into(lambda file: state["bias"].numpy().tofile(file)),
    "memmap": lambda state: np.memmap("last", "f4", "w+", shape=2).__setitem__(..., state["bias"]),
    "safetensors": lambda state: safetensors.torch.save_file(state, "last"),
    "h5py": lambda state: hdf5(state, "w"),
    "h5py in place": lambda state: hdf5(state, "a"),
    "package": package,
    "jit": lambda state: torch.jit._script.script(holding(state)).save("last"),
    "dcp": lambda state: dcp.save(state, checkpoint_id="run", no_dist=True),
    "our dcp": lambda state: dcp.save(state, storage_writer=metatrace.checkpoint.FileSystemWriter("run"), no_dist=True),
    "async dcp": lambda state: dcp.async_save(state, checkpoint_id="run", no_dist=True).result(),
    "remove first": after(lambda: os.remove("last")),
    "rotate first": after(lambda: os.replace("last", "last.npy")),
    "rmtree first": after(lambda: shutil.rmtree("run")),
}


def trace_until_refused(step):
    with contextlib.suppress(Exception):
        metatrace.trace(step, X)


def in_the_step(save, model):
    trace_until_refused(lambda x: save(model.state_dict()))


def on_a_thread(save, model):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        trace_until_refused(lambda x: pool.submit(save, model.state_dict()).exception())


def after_the_trace(save, model):
    is_over = threading.Event()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(is_over.wait)
        try:
            metatrace.trace(lambda x: pool.submit(save, model.state_dict()) and None, X)
        finally:
            is_over.set()


def in_a_fork(save, model):
    def step(x):
        child = multiprocessing.get_context("fork").Process(target=lambda: save(model.state_dict()))
        child.start()
        child.join()

    trace_until_refused(step)


@pytest.mark.parametrize("place", [in_the_step, on_a_thread, after_the_trace, in_a_fork])
@pytest.mark.parametrize("name", SAVES)
def test_the_old_files_stay(name, place, tmp_path_factory):
    before, began = on_disk(), tmp_path_factory.mktemp("marks") / "began"

    def save(state):
        began.touch()
        SAVES[name](state)

    place(save, nn.Linear(2, 2))
    assert began.exists() and on_disk() == before


@pytest.mark.parametrize("name", SAVES)
def test_a_thread_saves_real_tensors_while_traced_ones_are_alive(name):
    model, before, collected = nn.Linear(2, 2), on_disk(), []
    metatrace.trace(lambda x: collected.append(model(x)), X)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(SAVES[name], model.state_dict()).result()
    assert on_disk() != before


@pytest.mark.parametrize("exporter", ["export", "onnx"])
def test_exporting_in_the_step(exporter):
    model, before = nn.Linear(2, 2), on_disk()
    program = torch.export.export(model, X)
    saves = {
        "export": lambda x: torch.export.save(program, "last"),
        "onnx": lambda x: torch.onnx.export(model, (x,), "last", dynamo=False),
    }
    trace_until_refused(saves[exporter])
    assert on_disk() == before


def test_a_scripted_module_is_not_saved_with_made_up_data():
    model = nn.Linear(2, 2)
    with pytest.raises(metatrace.Unsupported, match="asks for the data"):
        metatrace.trace(lambda x: torch.jit._script.script(nn.Sequential(holding(model.state_dict()))).save("new"), X)
    assert not Path("new").exists()


def test_a_number_that_is_saved_after_the_trace():
    def save(loss):
        into(lambda file: json.dump({"loss": loss}, file), "w")

    losses = []
    metatrace.trace(lambda x: losses.append(x.sum().item()), X)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert isinstance(pool.submit(save, losses[0]).exception(), metatrace.Unsupported)
    assert Path("last").read_bytes() == b"weights"


def test_half_a_record_is_not_left_at_the_end_of_a_file():
    with pytest.raises(metatrace.Unsupported):
        metatrace.trace(lambda x: into(lambda file: pickle.dump([bytes(1 << 20), x], file), "ab"), X)
    assert Path("last").read_bytes() == b"weights"


def test_h5py_that_is_first_imported_in_the_step():
    before = on_disk()
    program = """
import metatrace, torch
def step(x):
    import h5py
    with h5py.File("last.h5", "w") as file:
        file["x"] = x.numpy()
metatrace.trace(step, (torch.ones(2),))"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "asks for the data" in done.stderr and on_disk() == before


def test_a_step_reads_hdf5_and_sees_its_own_copy():
    before, seen = on_disk(), []

    def read():
        with h5py.File(name=Path("last.h5")) as file:
            seen.append(file["bias"][:].tolist())

    def step(x):
        read()
        with h5py.File("last.h5", mode="r+") as file:
            file["bias"][0] = 5
        read()

    metatrace.trace(step, X)
    assert seen == [[1, 2], [5, 2]] and on_disk() == before


def test_a_thread_that_only_shares_an_object_with_the_step_writes_its_status():
    trainer = types.SimpleNamespace(loss=None, status="alive")

    def step(x):
        trainer.loss = x.sum()
        pool.submit(lambda: Path("last").write_text(trainer.status)).result()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        metatrace.trace(step, X)
    assert Path("last").read_text() == "alive"


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize("name", ["json", "remove first", "rotate first", "os.open"])
def test_a_thread_that_is_handed_the_model_leaves_the_old_files(name, is_running):
    model, before = nn.Linear(2, 2), on_disk()
    first_steps = {
        "json": lambda: Path("last").open("w").close(),
        "remove first": lambda: os.remove("last"),
        "rotate first": lambda: os.replace("last", "last.npy"),
        "os.open": lambda: os.close(os.open("last", os.O_WRONLY | os.O_TRUNC)),
    }

    def save(model):
        first_steps[name]()
        return model.weight.tolist()

    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        if is_running:
            pool.submit(int).result()
        trace_until_refused(lambda x: pool.submit(save, model).exception())
    assert on_disk() == before


def test_a_later_thread_saves_real_data_beside_what_the_trace_collected():
    losses = []
    metatrace.trace(lambda x: losses.append(x.sum()), X)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: torch.save(len(losses), "last")).result()
    assert torch.load("last") == 1


def test_a_pool_that_starts_in_the_trace_writes_real_files_afterwards():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        metatrace.trace(lambda x: pool.submit(int).result(), X)
        pool.submit(np.save, "last.npy", np.arange(3)).result()
    assert np.load("last.npy").tolist() == [0, 1, 2]


def test_a_step_removes_what_its_subprocess_has_made():
    if subprocess.check_output(["stat", "-c", "%W", "last"]).strip() == b"0":
        pytest.skip("the file system does not know when a file was made")

    def step(x):
        # Files are dated by a clock that ticks every few milliseconds.
        subprocess.run("sleep 0.02; echo built > kernel.o", shell=True, check=True)
        os.rename("kernel.o", "kernel.so")
        os.remove("kernel.so")

    before = on_disk()
    metatrace.trace(step, X)
    assert on_disk() == before
