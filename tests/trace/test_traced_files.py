"""A trace leaves the files that were there before it as they were."""

import bz2
import concurrent.futures
import contextlib
import importlib
import json
import logging.handlers
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch import nn, save

import metatrace

pytestmark = pytest.mark.filterwarnings("ignore")
X = (torch.ones(2),)
plain_open = open


@pytest.fixture(autouse=True)
def in_a_folder_with_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("last.pt").write_bytes(b"weights")
    Path("run").mkdir()
    Path("run/step-1.pt").write_bytes(b"older weights")
    Path("link.pt").symlink_to("last.pt")


def on_disk():
    return {str(path): (path.read_bytes(), path.lstat().st_ino) for path in Path().rglob("*") if path.is_file()}


def into(path, write, mode="wb", opener=None):
    with (opener or open)(path, mode) as file:
        write(file)


def write_then_rename(model):
    torch.save(model.state_dict(), "last.tmp")
    os.replace("last.tmp", "last.pt")


def through_a_hard_link(model):
    os.link("last.pt", "hard.pt")
    try:
        into("hard.pt", lambda file: torch.save(model, file))
    finally:
        os.remove("hard.pt")


REFUSED = {
    "torch.save": lambda model: torch.save(model.state_dict(), "last.pt"),
    "imported by name": lambda model: save({"model": model}, Path("last.pt")),
    "legacy": lambda model: torch.save(model.state_dict(), "last.pt", _use_new_zipfile_serialization=False),
    "to a new file": lambda model: torch.save(model.state_dict(), "run/step-2.pt"),
    "to an open file": lambda model: into("last.pt", lambda file: torch.save(model.state_dict(), file)),
    "to a new open file": lambda model: into("new.pt", lambda file: torch.save(model.state_dict(), file)),
    "through a link": lambda model: into("link.pt", lambda file: torch.save(model.state_dict(), file)),
    "through a hard link": through_a_hard_link,
    "pickle": lambda model: into("last.pt", lambda file: pickle.dump(model.state_dict(), file)),
    "pickle to a new file": lambda model: into("new.pt", lambda file: pickle.dump(model.state_dict(), file)),
    "np.save": lambda model: into("last.pt", lambda file: np.save(file, model.bias.detach())),
    "safetensors": lambda model: safetensors.torch.save_file(model.state_dict(), "last.pt"),
    "async_save": lambda model: dcp.async_save(model.state_dict(), checkpoint_id="run", no_dist=True),
    "write, then rename": write_then_rename,
    "an open from before": lambda model: into("last.pt", lambda file: None, opener=plain_open),
    "os.open": lambda model: os.open("last.pt", os.O_WRONLY | os.O_TRUNC),
    "truncate": lambda model: os.truncate("last.pt", 0),
    "remove": lambda model: os.remove("last.pt"),
    "unlink a link": lambda model: Path("link.pt").unlink(),
    "rmtree": lambda model: shutil.rmtree("run", ignore_errors=True),
    "rotate": lambda model: os.rename("last.pt", "previous.pt"),
    "move a folder": lambda model: shutil.move("run", "run.old"),
    "into a pipe": lambda model: torch.save(model, os.popen("gzip >last.pt", "w").buffer),
    "a redirection through a link": lambda model: os.system("true; echo 2>&1 > 'link.pt'"),
    "a pattern after cd": lambda model: subprocess.run("cd run && nice rm -f step-*.pt", shell=True),
    "a command in another folder": lambda model: subprocess.run(["mv", Path("step-1.pt"), "old.pt"], cwd="run"),
    "an option for the output": lambda model: subprocess.run(["dd", "if=/dev/null", "of=last.pt"]),
    "a copy into a folder": lambda model: subprocess.run(["bash", "-ec", "cp run/../elsewhere/last.pt ."]),
    "spawn": lambda model: os.posix_spawnp("tee", ["tee", "last.pt"], {}),
}


@pytest.mark.parametrize("is_caught", [False, True])
@pytest.mark.parametrize("name", REFUSED)
def test_saving_or_removing_a_checkpoint_is_refused_with_its_line(name, is_caught):
    model, before = nn.Linear(2, 2), on_disk()

    def step(x):
        model(x).sum().backward()
        try:
            REFUSED[name](model)
        except Exception:
            if not is_caught:
                raise

    with pytest.raises(metatrace.Unsupported, match=r"\.py:\d+"):
        metatrace.trace(step, X)
    assert on_disk() == before


CHANGING_LINES = [
    "cp run/step-1.pt last.pt 2>/dev/null",
    "# tidy up\nrm last.pt",
    "echo ${#PATH}; rm last.pt",
    "rm \\\n last.pt",
    "(cd run; ls); echo x > last.pt",
    "true;>last.pt",
    "cat <<end\nit's\nend\nrm last.pt",
    "[ -f last.pt ] && cp run/step-1.pt last.pt",
    "if true; then A=1 timeout 5 rm la*; fi",
    "cp -r backup/run .",
    "cp -t run backup/run/step-1.pt",
    "ln -sf run last.pt",
    "gzip last.pt",
    "stdbuf -oL rm last.pt",
    "shuf -o last.pt run/step-1.pt",
    "[ -s empty ] || rm last.pt",
    "tar czf last.pt run",
    "sed -i s/w/v/ last.pt",
    "find run -name '*.pt' -delete",
]
HARMLESS_LINES = [
    "grep -c '>' last.pt",
    "grep -o '[a-z]*' last.pt",
    "grep -c rm last.pt",
    "echo rm last.pt # > last.pt",
    "rm -f 'la*'",
    "[ -f last.pt ] || cp run/step-1.pt last.pt",
    "cp -n run/step-1.pt last.pt",
    "cp -t run last.pt",
    "cp -r backup/run backup/other",
    "ln -s run last.pt",
    "gzip -k last.pt",
    "tar tf last.pt",
    "sed -n p last.pt",
    "cat <<end\nrm last.pt\nend",
]


@pytest.mark.parametrize("line", CHANGING_LINES + HARMLESS_LINES)
def test_a_line_of_shell_is_refused_exactly_if_the_shell_changes_an_old_file(line):
    Path("backup/run").mkdir(parents=True)
    Path("backup/run/step-1.pt").write_bytes(b"a backup")
    Path("empty").touch()
    before = on_disk()
    with pytest.raises(metatrace.Unsupported) if line in CHANGING_LINES else contextlib.nullcontext():
        metatrace.trace(lambda x: x + os.system(line), X)
    assert before.items() <= on_disk().items()
    os.system(line)
    assert (before.items() <= on_disk().items()) == (line in HARMLESS_LINES)


def test_commands_that_read_append_or_make_new_files_run():
    def step(x):
        assert subprocess.check_output("cat <last.pt | tee -a run/step-1.pt 2>/dev/null", shell=True) == b"weights"
        assert os.system("cp last.pt run && echo last.pt >> run/step-1.pt") == 0
        assert os.system("cat <<end >/dev/null\nit's\nend") == 0
        return x + 1

    metatrace.trace(step, X)
    assert Path("run/last.pt").read_bytes() == b"weights"
    assert Path("run/step-1.pt").read_bytes() == b"older weightsweightslast.pt\n"


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("writer", [dcp.FileSystemWriter, metatrace.checkpoint.FileSystemWriter])
def test_a_distributed_checkpoint_stays(writer, threads):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))

    def store():
        dcp.save(model.state_dict(), storage_writer=writer("run", thread_count=threads), no_dist=True)

    store()
    before = on_disk()
    with pytest.raises(metatrace.Error, match="traced tensor|leaves as it was"):
        metatrace.trace(lambda x: (model(x), store()), X)
    assert on_disk() == before


def test_a_pretrained_model_stays():
    from transformers import GPT2Config, GPT2Model

    model = GPT2Model(GPT2Config(n_layer=1, n_head=1, n_embd=4, vocab_size=8))
    model.save_pretrained("run", max_shard_size=1000)
    before = on_disk()
    with pytest.raises(metatrace.Unsupported):
        metatrace.trace(lambda x: model.save_pretrained("run"), X)
    assert on_disk() == before


def test_a_scripted_module_is_not_saved_over_the_old_one():
    scripted, before = torch.jit._script.script(nn.Linear(2, 2)), on_disk()
    weight = scripted.weight
    with contextlib.suppress(metatrace.Unsupported):
        metatrace.trace(lambda x: scripted.save("last.pt"), X)
    assert on_disk() == before and scripted.weight is weight


def test_a_save_on_another_thread_after_the_trace_fails_first():
    model, before, is_over = nn.Linear(2, 2), on_disk(), threading.Event()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(is_over.wait)
        saves = []
        try:
            metatrace.trace(lambda x: saves.append(pool.submit(torch.save, model.state_dict(), "last.pt")), X)
        finally:
            is_over.set()
    assert isinstance(saves[0].exception(), metatrace.Unsupported) and on_disk() == before
    torch.save(model.state_dict(), "last.pt")
    assert torch.equal(torch.load("last.pt")["bias"], model.bias)


def status_by_rename():
    Path("status.tmp").write_text("new")
    Path("status.tmp").replace("last.pt")


def add_to_a_zip():
    with zipfile.ZipFile("last.pt", "a") as archive:
        archive.writestr("note", "new")


OVERWRITES = {
    "json": lambda: into("last.pt", lambda file: json.dump({"step": 1}, file), "w"),
    "write_text": lambda: Path("link.pt").write_text("new"),
    "copy": lambda: shutil.copy("run/step-1.pt", "last.pt"),
    "rename": status_by_rename,
    "savetxt": lambda: np.savetxt("last.pt", np.ones(2)),
    "update": add_to_a_zip,
    "tar": lambda: tarfile.open("last.pt", "w").close(),
    "bz2": lambda: into("last.pt", lambda file: file.write(b"new"), opener=bz2.open),
    "torch.save": lambda: torch.save({"step": 1}, "last.pt"),
    "safetensors": lambda: safetensors.numpy.save_file({"a": np.ones(2)}, "last.pt"),
}


@pytest.mark.parametrize("name", OVERWRITES)
def test_a_program_that_overwrites_a_file_traces_and_sees_its_own_copy(name):
    before, seen = on_disk(), []

    def step(x):
        OVERWRITES[name]()
        seen.append(Path("last.pt").read_bytes())
        return x + 1

    assert [node.op for node in metatrace.trace(step, X).nodes] == ["aten.add.Tensor"]
    assert on_disk() == before and seen[0] not in (b"", b"weights")
    Path("last.pt").write_text("later")
    assert Path("last.pt").read_text() == "later"


def test_a_file_that_would_go_on_losing_its_writes_is_refused():
    logs = []
    with pytest.raises(metatrace.Unsupported, match="keeps .*last.pt open"):
        metatrace.trace(lambda x: logs.append(open("last.pt", "w")), X)  # noqa: SIM115
    logs[0].close()
    assert Path("last.pt").read_bytes() == b"weights"


def test_a_log_is_started_and_rotated():
    handlers = []

    def step(x):
        handlers.append(logging.FileHandler("run/step-1.pt", "w"))
        handlers.append(logging.handlers.RotatingFileHandler("last.pt", maxBytes=8, backupCount=1))
        for handler in handlers:
            handler.emit(logging.makeLogRecord({"msg": "step"}))

    metatrace.trace(step, X)
    for handler in handlers:
        handler.close()
    assert [Path(name).read_text() for name in ("run/step-1.pt", "last.pt", "last.pt.1")] == ["step\n"] * 2 + [
        "weights"
    ]


def test_other_writes_take_place(tmp_path, monkeypatch):
    for name in "log", "theirs", "imported_in_a_trace.py":
        Path(name).write_text("a = 1\n")
    Path("__pycache__").mkdir()
    stale = Path(importlib.util.cache_from_source("imported_in_a_trace.py"))
    stale.write_bytes(b"stale")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)

    def step(x):
        into("log", lambda file: file.write("b\n"), "a")
        into(os.devnull, lambda file: file.write(b"gone"))
        for text in "first", "second":
            Path("new").write_text(text)
        os.rename("new", "run/new")
        with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile(dir=folder) as file:
            file.write(b"temporary")
            assert os.system(f"echo built > {folder}/by-a-compiler") == 0
        (thread := threading.Thread(target=Path("theirs").write_text, args=["changed"])).start()
        thread.join()
        return x + importlib.import_module("imported_in_a_trace").a

    metatrace.trace(step, X)
    assert [Path(name).read_text() for name in ("log", "run/new", "theirs")] == ["a = 1\nb\n", "second", "changed"]
    assert stale.read_bytes() != b"stale"
