"""A script's own memory figures, against those that PyTorch's CUDA code and allocator give it."""

import json

import pytest
from scripts import PROGRAMS, figures, run
from standin import needs_standin, run_on_standin

pytestmark = needs_standin

LARGE = 1 << 40
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


@pytest.mark.parametrize(
    ("name", "gpu", "budget", "env"),
    [
        ("decoder", "a100", LARGE, {}),
        ("decoder", "h100", 1200 << 20, EXPANDABLE),
        ("images", "rtx4090", LARGE, {}),
        ("pretrained", "h100", LARGE, {"USE_HUB_KERNELS": "0"}),
        ("shrinking", "b200", 500 << 20, {}),
        ("crowded", "h100", 400 << 20, {}),
        ("products", "h100", 400 << 20, {}),
    ],
)
def test_every_figure_is_pytorchs(cli, tmp_path, small_llama, name, gpu, budget, env):
    call = [PROGRAMS / f"{name}.py", small_llama]
    # The mode that gives true values would keep the operands of a call that fails.
    is_failing = name in ("shrinking", "crowded", "products")
    true = figures(run_on_standin(call, gpu=gpu, budget=budget, env=env, true_values=not is_failing).stdout)
    graph = tmp_path / "graph.json"
    assert len(true) > 2 and figures(run("--gpu", gpu, "--budget", budget, "-o", graph, *call, env=env).stdout) == true

    # The saved graph has the target, and needs no Python.
    saved = json.loads(cli.run("memory", graph, "--format", "json").stdout)["devices"]["cuda:0"]
    assert (saved["allocated_bytes"], saved["reserved_bytes"]) == true[-1][2:] and saved["out_of_memory"] is None
    assert saved["most_reserved_bytes"] == max(row[-1] for row in true)
