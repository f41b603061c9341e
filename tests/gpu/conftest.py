"""Every test in this folder needs a CUDA device, and is skipped where PyTorch sees none."""

import pytest
import torch


def pytest_runtest_setup():
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
