"""No thread, child or exit handler of a script leaves made-up data in a file."""

import os
import re
import signal
import subprocess
import sys

import numpy
import pytest
from scripts import run_text
from test_run import hub  # noqa: F401

START = """import atexit, concurrent.futures as futures, multiprocessing, numpy, os, subprocess, sys, threading, time
def stand_ins():
    import torch
    return torch.nn.Linear(4, 4).cuda()(torch.ones(4).cuda()).detach().cpu().numpy()
def save(way, array):
    for age in "old", "new":
        numpy.save(f"{age}_{way}.npy", array)
"""
SAVE = "import numpy, sys; [numpy.save(f'{age}_{sys.argv[1]}.npy', numpy.ones(4)) for age in ('old', 'new')]"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".py"}


def with_old(folder, *ways):
    for way in ways:
        numpy.save(folder / f"old_{way}.npy", numpy.arange(9))
    return contents(folder)


def taken_back(report):
    return {os.path.basename(name) for name in re.findall(r"wrote to (\S+) is taken back", report)}


def test_every_thread_child_and_exit_handler_is_protected(tmp_path):
    source = f"""{START}
if __name__ == "__main__":
    methods = "fork", "spawn", "forkserver"
    pools = {{method: multiprocessing.get_context(method).Pool(1) for method in methods}}
    array = stand_ins()
    os.environ["PYTHONPATH"] = "elsewhere"
    with futures.ThreadPoolExecutor(1) as executor:
        executor.submit(save, "executor", array).result()
    for method, pool in pools.items():
        pool.apply(save, (f"pool_{{method}}", array))
        pool.apply(numpy.savetxt, (f"old_pool_{{method}}.npy.txt", array))
        pool.apply(os.remove, [f"old_pool_{{method}}.npy.txt"])
        pool.terminate()
        multiprocessing.get_context(method).Process(target=save, args=(method, array)).start()
    subprocess.run([sys.executable, "-c", {SAVE!r}, "subprocess"], env={{}}, check=True)
    os.system(f'{{sys.executable}} -c "' + {SAVE!r} + '" shell')
    threading.Thread(target=lambda: (threading.main_thread().join(), save("late", array))).start()
    atexit.register(save, "exit", array)
    print(numpy.load("old_pool_spawn.npy").shape)
"""
    methods = [f"{kind}{method}" for kind in ("", "pool_") for method in ("fork", "spawn", "forkserver")]
    ways = ["executor", "subprocess", "shell", "late", "exit", *methods]
    before = with_old(tmp_path, *ways)
    done = run_text(tmp_path, source)
    assert done.stdout == "(4,)\n" and "Traceback" not in done.stderr and contents(tmp_path) == before
    assert taken_back(done.stderr) == {f"{age}_{way}.npy" for age in ("old", "new") for way in ways}


def test_stand_ins_stay_in_no_file_however_they_get_there(tmp_path):
    source = f"""{START}
def save_tensor(array):
    import torch
    torch.save(torch.from_numpy(array), "old_tensor.npy")
def write_when_told(pipe):
    with open("opened.bin", "wb") as file:
        pipe.send(None)
        file.write(pipe.recv())
if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=write_when_told, args=[theirs]).start()
    ours.recv()
    numpy.save("kept.npy", numpy.arange(3))
    numpy.save("again.npy", numpy.arange(3))
    mapped = numpy.memmap("mapped.bin", "float32", "w+", shape=4)
    mapped[:] = array = stand_ins()
    ours.send(array)
    numpy.save("again.npy", array)
    with open("old_appended.npy", "ab") as file:
        numpy.save(file, array)
    os.mkdir("partial")
    numpy.save("partial/moved.npy", array)
    os.rename("partial", "whole")
    multiprocessing.get_context("spawn").Process(target=save_tensor, args=[array]).start()
"""
    before = with_old(tmp_path, "appended", "tensor")
    report = run_text(tmp_path, source).stderr
    after = contents(tmp_path)
    assert after.pop("kept.npy") and after == before
    assert taken_back(report) == {*before, "opened.bin", "again.npy", "mapped.bin", "moved.npy"}


@pytest.mark.parametrize("number", ["y.sum().item()", "y.argmax().item()", "float(y[0])", "f'{y.sum()}'"])
def test_a_single_number_leaves_no_results_behind(tmp_path, number):
    source = f"""import logging, pathlib, torch
pathlib.Path("config.json").write_text("{{}}")
logging.basicConfig(filename="train.log", filemode="w")
with open("submission.csv", "w") as new, open("predictions.txt", "a") as old:
    y = torch.nn.Linear(4, 4).cuda()(torch.ones(4).cuda()).detach()
    number = {number}
    for file in new, old, open("results.csv", "a"), open("metrics.json", "w"):
        print(number, file=file, flush=True)
logging.warning(number)
pathlib.Path("DONE").touch()
"""
    for name in "train.log", "predictions.txt", "results.csv":
        (tmp_path / name).write_text("of a real run")
    before = contents(tmp_path)
    report = run_text(tmp_path, source).stderr
    assert contents(tmp_path) == before | {"config.json": b"{}"}
    assert taken_back(report) == {*before, "submission.csv", "metrics.json", "DONE"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("multiprocessing.Process(target=os.remove, args=['old_a.npy']).start()", "would remove"),
        ("atexit.register(os.remove, 'old_a.npy')", "would remove"),
        ("numpy.last = type('Last', (), {'__del__': lambda _: os.remove('old_a.npy')})()", "would remove"),
        (f"subprocess.run([sys.executable, '-I', '-c', {SAVE!r}, 'a'])", "a Python with -I"),
    ],
)
def test_what_cannot_be_taken_back_is_refused(tmp_path, line, message):
    before = with_old(tmp_path, "a")
    assert message in run_text(tmp_path, START + line, status=3).stderr and contents(tmp_path) == before


def with_shell_scripts(folder, setting):
    (folder / "save.py").write_text(SAVE)
    (folder / "inner.sh").write_text(f"{setting} {sys.executable} save.py a\n")
    (folder / "outer.sh").write_text("#!/bin/sh\nset -e\n. ./inner.sh\n")
    (folder / "outer.sh").chmod(0o755)
    return with_old(folder, "a")


@pytest.mark.parametrize(
    ("setting", "launch"),
    [
        ("export PYTHONPATH=.;", "subprocess.run(['bash', '-e', 'inner.sh'])"),
        ("export PYTHONPATH=.;", "subprocess.run(['bash', '-euo', 'pipefail', 'inner.sh'])"),
        ("PYTHONPATH=src", "subprocess.run(['timeout', '60', './outer.sh'])"),
        ("PYTHONPATH=src", "os.system('./outer.sh')"),
        ("unset PYTHONPATH;", "subprocess.run('cd . && sh outer.sh', shell=True)"),
        ("env -i", "subprocess.run(['./outer.sh'], cwd='.')"),
    ],
)
def test_a_shell_script_that_would_drop_the_protection_is_refused(tmp_path, setting, launch):
    before = with_shell_scripts(tmp_path, setting)
    assert "cannot be protected" in run_text(tmp_path, START + launch, status=3).stderr and contents(tmp_path) == before


@pytest.mark.parametrize("setting", ["export PYTHONPATH=.:$PYTHONPATH;", 'PYTHONPATH="src${PYTHONPATH:+:$PYTHONPATH}"'])
def test_a_shell_script_that_adds_to_the_path_keeps_the_protection(tmp_path, setting):
    before = with_shell_scripts(tmp_path, setting)
    done = run_text(tmp_path, f"{START}stand_ins()\nsubprocess.run(['./outer.sh'], check=True)")
    assert taken_back(done.stderr) == {"old_a.npy", "new_a.npy"} and contents(tmp_path) == before


def test_a_python_that_cannot_import_the_package_writes_nothing(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "subprocess.py").write_text("raise ImportError")
    line = "subprocess.run([sys.executable, '-c', 'open(\"old_a.npy\", \"w\")'], env={'PYTHONPATH': 'other'})"
    before = with_old(tmp_path, "a")
    assert "cannot import metatrace" in run_text(tmp_path, START + line, status=3).stderr
    assert (tmp_path / "old_a.npy").read_bytes() == before["old_a.npy"]


def test_a_child_that_outlives_the_run_is_refused(tmp_path):
    source = f"""{START}
array, journal = stand_ins(), os.environ["METATRACE_RUN_FOLDER"]
if not os.fork():
    while os.path.exists(journal):
        time.sleep(0.05)
    try:
        save("a", array)
    except Exception as error:
        print(error, flush=True)
    os._exit(0)
"""
    before = with_old(tmp_path, "a")
    assert "run has ended" in run_text(tmp_path, source).stdout and contents(tmp_path) == before


def test_a_signal_reaches_the_script_and_its_writes_are_still_taken_back(tmp_path):
    (tmp_path / "script.py").write_text(f"{START}save('a', stand_ins())\nprint(flush=True)\ntime.sleep(600)")
    before = with_old(tmp_path, "a")
    command = [sys.executable, "-m", "metatrace", "run", "script.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
    assert process.returncode == -signal.SIGTERM and contents(tmp_path) == before


def test_workers_keep_their_caches_and_logs_rotate(tmp_path):
    source = """import logging.handlers, torch
class Cached(torch.utils.data.Dataset):
    def __len__(self):
        return 2
    def __getitem__(self, index):
        torch.save(torch.arange(3), f"{index}.pt")
        return torch.load(f"{index}.pt")
if __name__ == "__main__":
    for method in "fork", "spawn":
        loader = torch.utils.data.DataLoader(Cached(), 2, num_workers=1, multiprocessing_context=method)
        print([batch.sum().item() for batch in loader])
    logging.handlers.RotatingFileHandler("log", backupCount=1).doRollover()
"""
    (tmp_path / "log").write_text("earlier")
    assert run_text(tmp_path, source).stdout == "[6]\n[6]\n"
    assert contents(tmp_path).keys() == {"0.pt", "1.pt", "log", "log.1"}


def test_a_thread_fills_and_repairs_the_hubs_cache(tmp_path, hub, small_llama):  # noqa: F811
    source = f"""{START}import huggingface_hub
stand_ins()
with futures.ThreadPoolExecutor(1) as executor:
    download = executor.submit(huggingface_hub.hf_hub_download, "someone/llama", "config.json", force_download=True)
print(download.result())
"""
    for _ in range(2):
        done = run_text(tmp_path, source, env=hub[0])
        with open(done.stdout.strip(), "rb") as file:
            assert file.read() == (small_llama / "config.json").read_bytes() and not taken_back(done.stderr)
