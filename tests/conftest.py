"""Fixtures for the tests that run the built programs."""

import functools
import itertools
import json
import signal
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

pytest.register_assert_rewrite("exported", "truth")

ROOT = Path(__file__).resolve().parents[1]

# A shell starts a background job with SIGINT ignored, and the programs that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--bin", action="append", help="a folder of built programs; may be repeated")


def pytest_runtest_setup():
    """Every `torch.cond` shares one cache of compiled code, so a size that one export fixes stays fixed."""
    if "torch._dynamo" in sys.modules:
        sys.modules["torch"].compiler.reset()


def pytest_generate_tests(metafunc):
    if "bin_dir" in metafunc.fixturenames:
        folders = [
            Path(folder).resolve() for folder in metafunc.config.getoption("bin") or [ROOT / "build/release/bin"]
        ]
        metafunc.parametrize("bin_dir", folders, ids=[folder.parent.name for folder in folders])


# The validator takes about a second for each 100 kB.
LONGEST_VALIDATED = 60_000


@functools.cache
def validator_of(program, *command):
    schema = json.loads(subprocess.check_output([program, "schema", *command]))
    return jsonschema.Draft202012Validator(schema)


class Program:
    """Whatever JSON a test gets from it is also held to that command's schema, unless it is long."""

    def __init__(self, path):
        self.path = path

    def run(self, *arguments, status=0, **options):
        done = subprocess.run([self.path, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)
        assert status in (None, done.returncode), done.stderr
        assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
        if len(done.stdout) <= LONGEST_VALIDATED:
            self.validate([*map(str, arguments)], done.stdout)
        return done

    def validate(self, words, output):
        command = words[: 2 if words[:1] == ["checkpoint"] else 1]
        if "--format=json" in words or ("--format", "json") in itertools.pairwise(words):
            validator_of(self.path, *command).validate(json.loads(output))
        elif words == ["call"]:
            for line in output.splitlines():
                validator_of(self.path, "call").validate(json.loads(line))

    def dump(self, model, *arguments):
        return json.loads(self.run("dump", model, "--format", "json", *arguments).stdout)


@pytest.fixture
def cli(bin_dir):
    return Program(bin_dir / "meta-trace")


@pytest.fixture
def tiny():
    return ROOT / "examples/tiny_transformer.pt2"
