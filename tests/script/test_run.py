"""What `run` does around a script: its status, its report, its files and its numbers."""

import contextlib
import hashlib
import http.server
import json
import os
import re
import sqlite3
import sys
import threading

import pytest
import safetensors.torch
import torch
from scripts import figures, run, run_text

import metatrace

MIB = 1 << 20
LOOP = """
import itertools, torch
model = torch.nn.Linear(512, 512).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in itertools.count():
    try:
        print("step", step)
        model(torch.ones(4, 512, device="cuda")).sum().backward()
        optimizer.step()
    except Exception:
        pass
"""


def digests(folder):
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in folder.rglob("*") if path.is_file()}


def test_the_scripts_arguments_output_and_status_pass_through(cli, tmp_path):
    (tmp_path / "beside.py").write_text("STATUS = 7")
    (tmp_path / "it.py").write_bytes(
        "\ufeffimport sys, beside\r\nprint(__name__, sys.argv[1:], 'é')\r\nsys.exit(beside.STATUS)\r\n".encode()
    )
    arguments = ["--gpu", "a100", tmp_path / "it.py", "--gpu", "x", "-o"]
    done = cli.run("run", *arguments, status=7, env=os.environ | {"PYTHON": sys.executable})
    assert done.stdout == "__main__ ['--gpu', 'x', '-o'] é\n"
    assert "cannot start" in cli.run("run", "it.py", status=2, env={"PYTHON": str(tmp_path / "none")}).stderr


def test_an_error_is_the_scripts_own(tmp_path):
    done = run_text(
        tmp_path, "import torch\ntorch.ones(2, 3).cuda() @ torch.ones(2, 3).cuda()", "-o", "g.json", status=1
    )
    assert 'script.py", line 2' in done.stderr and "_trace" not in done.stderr and not (tmp_path / "g.json").exists()
    assert "cannot read" in run(tmp_path / "absent.py", status=2).stderr


def test_running_out_of_memory_names_the_allocation_and_the_fragments(cli, tmp_path):
    # Two blocks of 4 MiB pin two segments of 20, so 24 MiB finds no room in 60, though only 8 are in use.
    source = """import torch
def block(mebibytes): return torch.empty(mebibytes << 20, dtype=torch.uint8, device="cuda")
kept = [block(4) for _ in range(10)][::5]
block(24)
"""
    done = run_text(tmp_path, source, "--budget", "60MiB", "-o", "g.json", status=1)
    assert "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 24.00 MiB" in done.stderr
    assert "It runs out of" in done.stderr and "script.py:2 asks for 24.00 MiB" in done.stderr
    assert "8.00 MiB is allocated, and 32.00 MiB more is reserved in fragments of at most 16.00 MiB" in done.stderr
    # What the rest of the script needs is not known.
    cli.run("fit", tmp_path / "g.json", "--budget", "1GiB", status=3)


def test_steps_stop_an_endless_loop(tmp_path):
    done = run_text(tmp_path, LOOP, "--steps", "2")
    assert done.stdout == "step 0\nstep 1\n" and "stopped after 2 steps" in done.stderr and "It fits" in done.stderr


def test_steps_count_calls_where_nothing_is_trained(tmp_path):
    source = "import torch\nm = torch.nn.Linear(2, 2).cuda()\nwhile True: print(m(torch.ones(2).cuda()).shape[0])"
    assert run_text(tmp_path, source, "--steps", "3").stdout == "2\n2\n"


def test_settings_that_the_script_sets_count(tmp_path):
    source = """import os, torch
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "roundup_power2_divisions:2"
x = torch.empty(5 << 19, dtype=torch.uint8, device="cuda")
print("memory", torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[0])
"""
    assert figures(run_text(tmp_path, source, "--budget", "1GiB").stdout) == [(3 * MIB, 1004 * MIB)]


def test_bookkeeping_goes_on_and_no_weights_are_written(tmp_path, small_llama):
    source = f"""import json, math, numpy, os, pathlib, safetensors.torch, shutil, torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained({str(small_llama)!r}).cuda()
ids = torch.randint(100, (2, 8)).cuda()
out = model(ids, labels=ids)
loss, right = out.loss.item(), (out.logits.argmax(-1) == ids).sum().item()
if loss < 5 and out.loss < math.inf:
    torch.save(model.state_dict(), "old.pt")
    torch.save(model.state_dict(), "new.tmp")
    os.replace("new.tmp", "new.pt")
    shutil.copy("new.pt", "old.pt")
    with open("other.pt", "wb") as file:
        torch.save(model, file)
    safetensors.torch.save_file({{"w": model.lm_head.weight}}, "old.safetensors")
    model.save_pretrained({str(small_llama)!r})
    model.save_pretrained("folder")
print(model.load_state_dict(torch.load("new.pt")), safetensors.torch.load_file("old.safetensors")["w"].shape)
pathlib.Path("log.json").write_text(json.dumps([loss, right], indent=1))
numpy.save("cache.npy", out.logits.detach().float().cpu().numpy())
print(numpy.load("cache.npy").shape)
"""
    torch.save(torch.ones(3), tmp_path / "old.pt")
    safetensors.torch.save_file({"w": torch.ones(3)}, tmp_path / "old.safetensors")
    before = digests(tmp_path) | digests(small_llama)
    done = run_text(tmp_path, source)
    assert done.stdout == "<All keys matched successfully> torch.Size([8000, 256])\n(2, 8, 8000)\n"
    assert "script.py:7 was skipped" in done.stderr and "stand-ins, not results" in done.stderr
    after = digests(tmp_path) | digests(small_llama)
    assert {path.name for path in after.keys() - before.keys()} == {"script.py"}
    assert before.items() <= after.items() and not (tmp_path / "folder").exists()


def test_the_output_never_replaces_the_script(tmp_path):
    assert "own files" in run_text(tmp_path, "print(1)", "-o", "script.py", status=2).stderr
    assert (tmp_path / "script.py").read_text() == "print(1)"


def test_a_model_that_branches_on_floats_stops_unless_told(tmp_path):
    source = """import torch
class Gate(torch.nn.Linear):
    def forward(self, x):
        return x.repeat(9) if super().forward(x).sum() > 0 else x
print(Gate(2, 2).cuda()(torch.ones(2).cuda()).shape[0])
"""
    assert "pass --branch script.py:4=True" in run_text(tmp_path, source, status=3).stderr
    assert run_text(tmp_path, source, "--branch", "script.py:4=True").stdout == "18\n"


def test_sizes_follow_the_scripts_integers_and_are_bounded_over_floats(tmp_path):
    source = """import torch
ids, rows = torch.tensor([1, 0, 2, 0] * 256).cuda(), torch.randn(1024, 1024, device="cuda")
before = torch.cuda.memory_allocated()
kept = rows[ids != 0]
print("memory", kept.shape[0], ids.sum().item(), torch.cuda.memory_allocated() - before)
rows[rows[:, 0] > 0]
torch.fft.fft(torch.randn(7)).real.unique()  # What the host takes is not known, and does not matter.
"""
    done = run_text(tmp_path, source)
    assert figures(done.stdout) == [(512, 768, 2 * MIB)] and "with at most" in done.stderr


def test_data_loaders_with_workers_and_random_transforms(tmp_path):
    source = """import torch, torchvision
from torchvision import transforms as T
augment = T.Compose([T.RandomResizedCrop(96), T.RandomHorizontalFlip(), T.ToTensor()])
images = torchvision.datasets.FakeData(8, (3, 80, 80), 10, augment)
made = torch.utils.data.TensorDataset(torch.randn(8, 3, 96, 96), torch.arange(8))
for data, workers in (images, 0), (images, 2), (made, 2):
    for x, y in torch.utils.data.DataLoader(data, 4, shuffle=True, num_workers=workers, pin_memory=True):
        x, y = x.cuda(), y.cuda()
        print("memory", torch.cuda.memory_allocated())
"""
    assert figures(run_text(tmp_path, source).stdout) == [(4 * 3 * 96 * 96 * 4 + 512,)] * 6


def test_a_checkpoint_from_a_gpu_goes_back_there_and_stays_tied(tmp_path):
    weight = torch.ones(1024, 1024)
    torch.save({"a": weight, "b": weight.detach(), "count": torch.tensor(5)}, tmp_path / "w.pt")
    source = """import torch
state = torch.load("w.pt", map_location="cuda")
print("memory", torch.cuda.memory_allocated(), int(state["count"]))
"""
    assert figures(run_text(tmp_path, source).stdout) == [(4 * MIB + 512, 5)]


def test_memory_in_reference_cycles_is_an_upper_bound(tmp_path):
    source = "import torch\nfor _ in range(3):\n    cycle = [torch.empty(1 << 20).cuda()]\n    cycle.append(cycle)"
    assert f"{8 * MIB} bytes in reference cycles" in run_text(tmp_path, source).stderr


@pytest.fixture
def hub(small_llama, tmp_path):
    """A hub on this machine with one model. It counts the bytes of weights that it sends."""
    sent = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def log_message(self, *_):
            pass

        def do_HEAD(self, has_body=False):
            path = small_llama / self.path.rpartition("/")[2]
            if "/resolve/" not in self.path or not path.is_file():
                self.send_response(404)
                self.send_header("X-Error-Code", "EntryNotFound")
                self.send_header("Content-Length", "0")
                return self.end_headers()
            data = path.read_bytes()
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                data = data[int(span[1]) : int(span[2]) + 1]
            self.send_response(206 if span else 200)
            for name, value in (
                ("ETag", hashlib.sha256(data).hexdigest()),
                ("X-Repo-Commit", "a" * 40),
                ("Content-Length", len(data)),
            ):
                self.send_header(name, value)
            self.end_headers()
            if has_body:
                self.wfile.write(data)
                sent.append(len(data) * (path.suffix == ".safetensors"))
            return None

        def do_GET(self):
            self.do_HEAD(has_body=True)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        yield (
            {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"},
            sent,
        )
        server.shutdown()


def test_a_model_on_the_hub_is_not_downloaded(tmp_path, hub, small_llama):
    env, sent = hub
    source = """import torch, transformers
model = transformers.AutoModelForCausalLM.from_pretrained("someone/llama").cuda()
print("memory", sum(weight.nbytes for weight in model.parameters()))
open("log.txt", "w").close()
"""
    total = json.loads((small_llama / "model.safetensors.index.json").read_text())["metadata"]["total_size"]
    assert figures(run_text(tmp_path, source, env=env).stdout) == [(total,)]
    assert 0 < sum(sent) < total / 10 and not list(tmp_path.rglob("*.safetensors"))
    assert (tmp_path / "log.txt").exists()


@pytest.mark.parametrize(("keep", "status"), [("shutil.copy", 0), ("os.link", 3), ("os.replace", 3)])
def test_no_file_keeps_weights_that_were_not_downloaded(tmp_path, hub, small_llama, keep, status):
    name = min(small_llama.glob("*.safetensors")).name
    source = f"""import huggingface_hub, os, shutil
{keep}(huggingface_hub.hf_hub_download("someone/llama", "{name}"), "kept.safetensors")
"""
    report = run_text(tmp_path, source, env=hub[0], status=status).stderr
    assert ("only the header" if status else "kept.safetensors is taken back") in report
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_model_that_is_dropped_is_freed(tmp_path):
    source = """import gc, torch
class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) if model else x
for fold in range(2):
    model = torch.nn.utils.parametrizations.weight_norm(Net(512, 512)).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer.zero_grad()
    model(torch.ones(4, 512).cuda()).sum().backward()
    optimizer.step()
    del model, optimizer
    gc.collect()
    torch.cuda.empty_cache()
    print("memory", torch.cuda.memory_allocated())
"""
    assert figures(run_text(tmp_path, source, "--torch", "2.16").stdout) == [(0,), (0,)]


def test_no_file_or_database_keeps_stand_ins(tmp_path):
    source = """import io, json, os, pathlib, pickle, safetensors.numpy, sqlite3, torch
weight = torch.nn.Linear(64, 64).cuda().weight.detach()
torch.save(weight, "w.pt")
print(os.path.exists("w.pt"), os.path.getsize("w.pt") > 0)
torch.save(weight, buffer := io.BytesIO())
print(torch.load(buffer).shape)
pathlib.Path("buffer.pt").write_bytes(buffer.getvalue())
array = weight.cpu().numpy()
safetensors.numpy.save_file({"w": array}, "w.safetensors")
array.tofile("w.bin")
pathlib.Path("w.json").write_text(json.dumps(weight.tolist()))
with sqlite3.connect("results.db") as database:
    database.execute("update runs set loss = ?", [weight.sum().item()])
    print(database.execute("select loss from runs").fetchall())
"""
    with contextlib.closing(sqlite3.connect(tmp_path / "results.db")) as database:
        database.executescript("create table runs (loss); insert into runs values (0.25);")
    before = digests(tmp_path)
    done = run_text(tmp_path, source)
    assert done.stdout == "True True\ntorch.Size([64, 64])\n[(1.0,)]\n" and "w.safetensors is taken back" in done.stderr
    (tmp_path / "script.py").unlink()
    assert digests(tmp_path) == before


def test_work_on_another_thread_is_not_taken_to_fit(tmp_path):
    source = """import concurrent.futures, torch
with concurrent.futures.ThreadPoolExecutor() as pool:
    pool.submit(lambda: torch.ones(9, device="cuda"))
"""
    assert "script.py:3: another thread uses the GPU" in run_text(tmp_path, source, status=3).stderr


def test_a_compiled_function_may_need_less_than_eager(tmp_path):
    source = "import torch\ntorch.compile(lambda x: (x + 1).sum())(torch.ones(10 << 20, device='cuda'))"
    assert "It may run out of" in run_text(tmp_path, source, "--budget", "60MiB", status=1).stderr


def test_a_caught_failure_hides_no_other_under_a_smaller_budget(cli, tmp_path):
    source = """import contextlib, torch
kept = [torch.empty(10 << 20, device="cuda") for _ in range(9)]
with contextlib.suppress(torch.OutOfMemoryError):
    torch.empty(1 << 30, device="cuda")
kept[0].zero_()
"""
    assert "once, and catches that" in run_text(tmp_path, source, "--budget", "1GiB", "-o", "g.json").stderr
    assert "it runs out of memory" in cli.run("memory", tmp_path / "g.json", "--budget", "100MiB").stdout


def test_the_peak_leaves_out_an_allocation_that_failed(cli, tmp_path):
    source = """import contextlib, torch
with contextlib.suppress(torch.OutOfMemoryError):
    torch.empty(1 << 30, device="cuda")
torch.empty(1000, device="cuda")
"""
    run_text(tmp_path, source, "--budget", "1GiB", "-o", "g.json")
    assert metatrace.load(tmp_path / "g.json").memory().peak.bytes == 4000


def test_a_workspace_is_allocated_after_its_first_product_has_failed(tmp_path):
    source = """import contextlib, torch
column = torch.empty(1 << 15, 2, device="cuda")
with contextlib.suppress(torch.OutOfMemoryError):
    column @ column.T
for _ in range(2):
    column.T @ column
    print("memory", torch.cuda.memory_allocated() - column.nbytes)
"""
    assert figures(run_text(tmp_path, source, "--budget", "1GiB", "--torch", "2.13").stdout) == [(32 << 20,)] * 2


@pytest.mark.parametrize(("call", "why"), [("x.resize_(1 << 30)", "a resize"), ("x[x > 5]", "may need less")])
def test_a_failure_that_cannot_be_followed_leaves_the_answer_unknown(tmp_path, call, why):
    source = f"""import contextlib, torch
x = torch.randn(100 << 20, device="cuda")
with contextlib.suppress(torch.OutOfMemoryError):
    {call}
torch.empty(9, device="cuda")
"""
    report = run_text(tmp_path, source, "--budget", "1000MiB").stderr
    assert "Whether it fits" in report and why in report


@pytest.mark.parametrize(
    ("handler", "status", "verdict"),
    [("pass", 0, "and catches that. It takes 0.00 GiB"), ("exit(4)", 4, "asks for 4.00")],
)
def test_a_script_that_ends_in_its_handler(tmp_path, handler, status, verdict):
    source = f"""import torch
try:
    torch.empty(1 << 30, device="cuda")
except torch.OutOfMemoryError:
    {handler}
"""
    assert verdict in run_text(tmp_path, source, "--budget", "1GiB", status=status).stderr


def test_the_error_names_the_segment_as_pytorchs_does(tmp_path):
    source = "import torch\ntorch.empty(5 << 20, dtype=torch.uint8, device='cuda')"
    assert "Tried to allocate 20.00 MiB" in run_text(tmp_path, source, "--budget", "10MiB", status=1).stderr


def test_determinism_counts_though_it_is_switched_off_again(tmp_path):
    source = """import torch
torch.use_deterministic_algorithms(True)
torch.ones(9, device="cuda").cumsum(0)
torch.use_deterministic_algorithms(False)
"""
    report = run_text(tmp_path, source).stderr
    assert "Whether it fits" in report and "PyTorch picks others for determinism" in report


def test_printing_a_tensor_takes_the_copies_that_pick_its_format(tmp_path):
    source = """import torch
x = torch.ones(32, 16).cuda()
print(f"{x.sum():.1f}", x.long(), x.to(torch.float8_e4m3fn))
torch.cuda.reset_peak_memory_stats()
print(x, torch.cuda.memory_allocated())
print(torch.cuda.max_memory_allocated())
"""
    done = run_text(tmp_path, source)
    # Beside the tensor: its finite numbers, their magnitudes, and those in float64.
    assert done.stdout.split()[-2:] == [str(512 * 4), str(512 * (4 + 4 + 4 + 8))]
    assert "at most" not in done.stderr.split("totals")[0]


@pytest.mark.parametrize(("call", "is_complete"), [("torch.bmm(x[0], x[0].mT)", True), ("x.mT @ x[:1]", False)])
def test_a_failure_that_may_keep_copies_inside_a_call_makes_the_report_incomplete(tmp_path, call, is_complete):
    source = f"""import torch
x = torch.ones(2, 2, 4096, 4096, device="cuda")
try:
    {call}
except torch.OutOfMemoryError:
    print("caught")
"""
    done = run_text(tmp_path, source, "--budget", "300MiB")
    assert done.stdout == "caught\n" and ("may keep the operands" not in done.stderr) == is_complete


def test_the_first_model_is_the_best_so_far_by_its_count_of_matches(tmp_path):
    source = """import torch
logits, labels, right = torch.nn.Linear(4, 4).cuda()(torch.ones(9, 4).cuda()), torch.ones(9).long().cuda(), 0
for _ in range(3):
    right += logits.argmax(1).eq(labels).int().sum()
for count in right.cpu(), logits.isnan().sum(), (logits.argmax(1) == 2).sum():
    print("some" if count.item() / 27 > 0 else "none")
"""
    assert run_text(tmp_path, source).stdout.split() == ["some", "none", "none"]


def test_any_tensor_can_be_printed_anywhere(tmp_path):
    source = """import torch
layer = torch.nn.Linear(4, 4).cuda()
layer.register_forward_hook(lambda _, x, y: print(y, y[y > 0], y[:0]))
layer.weight.register_hook(print)
y = layer(torch.ones(9, 4).cuda())
y.sum().backward()
with torch.inference_mode():
    print(y[y > 0], torch.view_as_complex(y.view(-1, 2)).conj(), layer.bias)
"""
    assert run_text(tmp_path, source).stdout.count("traced(") == 7
