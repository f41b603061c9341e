"""Fixtures for the tests that compare the built program with eager PyTorch."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def bin_dir():
    return Path(os.environ.get("METATRACE_BIN", ROOT / "build/release/bin"))
