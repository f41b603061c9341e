"""The peak of one convolution, and of its backward pass, against PyTorch's CPU allocator."""

import measured
import pytest
import torch
from formulas import at

import metatrace

aten = torch.ops.aten
# The sizes of a sample and of the weight, and the options that are not the default.
CASES = {
    "plain": ((32, 28, 28), (48, 32, 3, 3), {}),
    "odd channels": ((20, 28, 28), (30, 20, 3, 3), {}),
    "first layer": ((3, 56, 56), (48, 3, 3, 3), {}),
    "strided": ((32, 40, 40), (32, 32, 3, 3), {"stride": 2}),
    "pointwise": ((32, 28, 28), (48, 32, 1, 1), {"padding": 0, "threads": 2}),
    "dilated": ((32, 28, 28), (48, 32, 3, 3), {"dilation": 2}),
    "grouped": ((32, 28, 28), (48, 16, 3, 3), {"groups": 2}),
    "depthwise": ((32, 28, 28), (32, 1, 3, 3), {"groups": 32}),
    "wide depthwise": ((32, 28, 28), (32, 1, 7, 7), {"groups": 32, "padding": 3}),
    "transposed": ((32, 28, 28), (32, 48, 4, 4), {"transposed": True, "stride": 2}),
    "channels-last": ((32, 28, 28), (48, 32, 3, 3), {"format": torch.channels_last}),
    "sequence": ((32, 900), (48, 32, 3), {}),
    "volume": ((32, 8, 12, 12), (48, 32, 3, 3, 3), {"padding": 0}),
    "transposed volume": ((32, 8, 12, 12), (32, 48, 3, 3, 3), {"transposed": True, "padding": 0}),
}


@pytest.mark.skipif(torch.__version__ < "2.16", reason="the kernels are those of PyTorch 2.16")
@pytest.mark.parametrize("dtype", [pytest.param(torch.float32, marks=measured.on_avx2), torch.float64], ids=str)
@pytest.mark.parametrize("name", CASES)
def test_the_formula_gives_the_allocators_peak(name, dtype):
    sample, filters, options = CASES[name]
    lists = [[options.get(key, 1)] * (len(sample) - 1) for key in ("stride", "padding", "dilation")]
    geometry = *lists, options.get("transposed", False), [0] * (len(sample) - 1), options.get("groups", 1)
    weight = torch.ones(filters, dtype=dtype)

    def forward(x, weight):
        return aten.convolution(x, weight, None, *geometry)

    def backward(gradient, x, weight):
        return aten.convolution_backward(gradient, x, weight, None, *geometry, [True, True, False])

    def operands(batch):
        x = torch.ones(batch, *sample, dtype=dtype).to(memory_format=options.get("format", torch.contiguous_format))
        return forward(x, weight), x, weight

    for function, first in (forward, 1), (backward, 0):
        shapes = ({0: "n"}, {0: "n"}, None)[first:]
        formula = metatrace.trace(function, operands(3)[first:], dynamic_shapes=shapes).memory().peak_bytes
        for batch in 4, 17:
            real = measured.allocated_peak(function, *operands(batch)[first:], threads=options.get("threads", 1))
            assert at(formula, n=batch) == pytest.approx(real, rel=0.05), (function.__name__, batch)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_precision_is_covered_whichever_kernel_the_processor_has(dtype):
    operands = torch.ones(8, 64, 28, 28, dtype=dtype), torch.ones(64, 64, 3, 3, dtype=dtype)
    report = metatrace.trace(torch.conv2d, operands).memory()
    # The operands, the result, and the unfolded batch.
    assert report.peak_bytes == sum(each.nbytes for each in operands) + 2 * 8 * 64 * 26 * 26 * (1 + 9)
    assert report.peak_bytes >= measured.allocated_peak(torch.conv2d, *operands)


@pytest.mark.parametrize(("width", "batch", "is_bound"), [(1, 8, True), (1, 16, False), (3, 8, False)])
def test_the_peak_is_a_bound_where_the_threads_pick_the_kernel(width, batch, is_bound):
    operands = torch.ones(batch, 32, 28, 28), torch.ones(48, 32, width, width)
    report = metatrace.trace(torch.conv2d, operands).memory()
    assert report.peak_is_upper_bound == is_bound
    assert not is_bound or report.peak_bytes > measured.allocated_peak(torch.conv2d, *operands)
