"""A script finds its skipped saves again, resumes from real ones, and samples its data with traced indices."""

import subprocess
import sys

import pytest
import torch
from scripts import run_text

START = """import glob, os, pathlib, shutil, subprocess, torch
device = "cuda" if torch.cuda.is_available() else "cpu"
def state(size):
    return torch.nn.Linear(size, 1).to(device).state_dict()
def show(file):
    print(torch.load(file)["weight"].shape)
"""


def as_in_eager(tmp_path, source, old=()):
    """Returns the folder of the run, whose output is that of plain Python."""
    for folder in (eager := tmp_path / "eager"), (traced := tmp_path / "traced"):
        folder.mkdir()
        for name in old:
            torch.save({"weight": torch.ones(99), "rng": torch.get_rng_state()}, folder / name)
    expected = subprocess.run([sys.executable, "-c", source], cwd=eager, capture_output=True, text=True, check=True)
    assert run_text(traced, source).stdout == expected.stdout
    return traced


def test_skipped_saves_are_listed_linked_and_rotated(tmp_path):
    source = f"""{START}
import time
os.mkdir("ck")
for epoch in range(1, 5):
    torch.save(state(epoch), f"ck/ep{{epoch}}.pt")
    if os.path.lexists("ck/latest.pt"):
        os.remove("ck/latest.pt")
    os.symlink(f"ep{{epoch}}.pt", "ck/latest.pt")
    for name in sorted(glob.glob("ck/ep*.pt"))[:-2]:
        os.remove(name)
    time.sleep(0.02)
print(sorted(os.listdir("ck")), sorted(os.listdir(b"ck")), os.readlink("ck/latest.pt"))
print(sorted((entry.path, entry.is_file(), entry.is_symlink()) for entry in os.scandir("ck")))
show("ck/latest.pt")
show(pathlib.Path("ck/latest.pt").resolve())
show(min(pathlib.Path().rglob("ep*.pt"), key=os.path.getmtime))
os.link("ck/ep3.pt", "best.pt")
shutil.copytree("ck", "copy")
os.rename("copy", "final")
shutil.copy2("best.pt", "final")
print([(folder, sorted(names)) for folder, _, names in os.walk("final")])
show("final/best.pt")
shutil.rmtree("final")
print(os.path.exists("final/best.pt"))
"""
    folder = as_in_eager(tmp_path, source)
    assert sorted(path.name for path in folder.rglob("*")) == ["ck", "script.py"]


def test_a_save_to_an_open_file_is_loaded_by_name(tmp_path):
    source = f"""{START}
for size, name in enumerate(["new.pt", "new.pt", "old.pt"], 1):
    with open("part", "wb") as file:
        torch.save(state(size), file)
    os.replace("part", name)
    show(name)
    with open(name, "rb") as file:
        show(file)
with open("other.pt", "wb") as file:
    torch.save(state(7), file)
show("other.pt")
"""
    folder = as_in_eager(tmp_path, source, old=["old.pt", "other.pt"])
    assert {path.name: len(torch.load(path)["weight"]) for path in folder.glob("*.pt")} == {
        "old.pt": 99,
        "other.pt": 99,
    }


@pytest.mark.parametrize(
    ("line", "status", "name"),
    [
        ("subprocess.run(['cp', 'out/a.pt', 'b.pt'], check=True)", 3, "out/a.pt"),
        ("import accelerate; a = accelerate.Accelerator(); a.save_state('st'); a.load_state('st')", 3, "st"),
        ("raise ValueError('the rate is out of range')", 1, "out/a.pt"),
    ],
)
def test_an_error_is_not_the_scripts_if_it_names_a_skipped_save(tmp_path, line, status, name):
    done = run_text(tmp_path, f"{START}os.mkdir('out'); torch.save(state(1), 'out/a.pt')\n{line}", status=status)
    assert (f"needs {tmp_path / name}, whose save was skipped" in done.stderr) == (status == 3)


def test_a_generators_state_comes_back_from_the_gpu(tmp_path):
    source = f"{START}torch.set_rng_state(torch.load('old.pt', map_location=device)['rng'].cpu()); print('resumed')"
    as_in_eager(tmp_path, source, old=["old.pt"])


def test_samplers_and_subsets_with_traced_indices(tmp_path):
    source = """import torch
from torch.utils.data import *
class Rows(Dataset):
    labels = [index % 3 for index in range(10)]
    def __len__(self):
        return 10
    def __getitem__(self, index):
        return torch.zeros(4), index % 3, index / 2, self.labels[index]
class ByLabel(Sampler):
    def __init__(self, data):
        self.data = data
    def __iter__(self):
        return iter(self.data.tensors[0].argsort().tolist())
rows, tensors = Rows(), TensorDataset(torch.arange(6))
for data, options in [
    (random_split(rows, [6, 4])[0], {}),
    (Subset(rows, torch.randperm(10)[:6]), {"shuffle": True}),
    (rows, {"sampler": WeightedRandomSampler([1.0] * 10, 6), "persistent_workers": True}),
    (rows, {"sampler": SubsetRandomSampler(torch.randperm(10)[:6].tolist())}),
    (tensors, {"sampler": ByLabel(tensors), "batch_size": None}),
]:
    loader = DataLoader(data, **{"batch_size": 4, "num_workers": 1} | options)
    for epoch in range(2):
        print([[(tuple(part.shape), part.dtype) for part in batch] for batch in loader])
"""
    as_in_eager(tmp_path, source)
