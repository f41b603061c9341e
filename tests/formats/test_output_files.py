"""A file that is written in one step leaves nothing behind when a signal comes or the disk is full."""

import os
import re
import resource
import signal
import subprocess
import sys

import onnx
import pytest
from safetensors.numpy import save_file

MODEL = '<ir_version: 10, opset_import: ["" : 21]> g (float[n] x) => (z) { y = Relu(x)  z = Neg(y) }'
SAVE = """
import sys, threading, time, metatrace
threading.Thread(target=time.sleep, args=[100], daemon=True).start()
metatrace.load(sys.argv[1]).save(sys.argv[2])
"""


class Writing:
    """A command that replaces `out`, which is alone in its folder."""

    def __init__(self, cli, folder, name):
        self.name, self.log, self.out = name, folder / "log", folder / "work/out"
        self.out.parent.mkdir()
        onnx.save(onnx.parser.parse_model(MODEL), model := folder / "model.onnx")
        save_file({}, weights := folder / "weights", {"note": "x" * 100_000})
        self.command = {
            "annotate": [cli.path, "annotate", model, "-o", self.out],
            "convert": [cli.path, "checkpoint", "convert", weights, self.out, "--to", "safetensors", "--overwrite"],
            "save": [sys.executable, "-B", "-c", SAVE, model, self.out],
        }[name]

    def run(self, *before, **options):
        self.out.write_bytes(b"old")
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        # LeakSanitizer cannot run under strace.
        environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
        done = subprocess.run([*before, *self.command], text=True, env=environment, timeout=60, **options)
        assert os.listdir(self.out.parent) == ["out"]
        return done

    def traced(self, *faults):
        return self.run("strace", "-o", self.log, *(f"--inject={fault}" for fault in faults))

    def without_unnamed_files(self):
        """The fault by which the folder acts as one on NFS."""
        self.traced()
        opens = re.findall("^openat.*", self.log.read_text(), re.MULTILINE)
        return f"openat:error=EOPNOTSUPP:when={1 + ['O_TMPFILE' in line for line in opens].index(True)}"

    def is_old(self):
        return self.out.read_bytes() == b"old"


@pytest.fixture(params=["annotate", "convert", "save"])
def writing(request, cli, tmp_path):
    if request.param == "save" and cli.path.parents[1].name != "release":
        pytest.skip("only the release build has the Python package")
    return Writing(cli, tmp_path, request.param)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_writing(writing, stop):
    assert writing.traced(f"write:signal={stop.name}:when=1").returncode == -stop and writing.is_old()


def test_a_signal_while_the_file_has_its_temporary_name(cli, tmp_path):
    writing = Writing(cli, tmp_path, "annotate")
    for faults in ["linkat:signal=TERM"], [writing.without_unnamed_files(), "write:signal=TERM:when=1"]:
        assert writing.traced(*faults).returncode == -signal.SIGTERM and writing.is_old()
    assert writing.traced(writing.without_unnamed_files()).returncode == 0
    assert onnx.load(writing.out, "protobuf").graph.value_info


def test_a_file_too_large_for_the_disk(writing):
    done = writing.run(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20)))
    assert done.returncode > 0 and "out: it cannot be written: File too large" in done.stderr and writing.is_old()


def test_a_closed_pipe_leaves_the_whole_file(writing):
    writing.run()
    whole = writing.out.read_bytes()
    reader, writer = os.pipe()
    os.close(reader)
    writing.run(stdout=writer, stderr=writer)
    os.close(writer)
    assert writing.out.read_bytes() == whole


def test_a_link_is_replaced_and_its_file_is_left_alone(writing):
    (other := writing.log.with_name("other")).touch(0o600)
    writing.out.symlink_to(other)
    assert writing.run().returncode == 0
    assert other.read_bytes() == b"old" and not writing.is_old() and not writing.out.is_symlink()
    assert writing.out.stat().st_mode & 0o777 == 0o600


def test_a_link_that_stands_for_an_open_file_is_followed_unless_that_holds_other_output(writing):
    with writing.out.open("a") as file:
        writing.command[writing.command.index(writing.out)] = f"/dev/fd/{file.fileno()}"
        assert "holds other output" in writing.run(pass_fds=[file.fileno()]).stderr and writing.is_old()
        file.truncate(0)
        subprocess.run(writing.command, pass_fds=[file.fileno()], check=True)
    assert writing.out.read_bytes()
