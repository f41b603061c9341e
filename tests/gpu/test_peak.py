"""The traced peak against CUDA's caching allocator."""

import pytest
import torch

import metatrace


@pytest.mark.parametrize("mode", ["inference", "training"])
@pytest.mark.parametrize("name", ["llama", "resnet"])
def test_the_peak_is_the_allocators(name, mode):
    pytest.importorskip("transformers")
    pytest.importorskip("torchvision")
    import steps

    step = steps.llama(mode, "cuda", width=1024) if name == "llama" else steps.resnet(mode, "cuda")
    step.run(step.make(2, 70))
    graph = metatrace.trace(step.run, (step.make(2, 70),), dynamic_shapes=step.dynamic_shapes)
    argument = step.make(32, 512)
    report = graph.with_inputs({"x": argument.shape}).memory(cuda_rounding=True, device="cuda")
    resident = sum(
        storage.bytes
        for storage in graph.with_inputs({"x": argument.shape}).buffers(cuda_rounding=True, device="cuda").storages
        if storage.offset is None
    )

    step.run(argument)  # cuBLAS keeps a workspace from its first call on, which no graph shows.
    others = torch.cuda.memory_allocated() - resident
    torch.cuda.reset_peak_memory_stats()
    step.run(argument)
    assert report.peak_bytes == pytest.approx(torch.cuda.max_memory_allocated() - others, rel=0.03)
