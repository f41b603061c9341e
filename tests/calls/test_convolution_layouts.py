"""Sizes of 1 make a layout ambiguous, and each of eager's convolution backends reads it in its own way."""

import random

import calls
import real
import soundness
import torch
import variations


def operand(rng, sizes, dtype):
    rank = len(sizes)
    order = rng.choice(
        [list(range(rank)), [0, *range(2, rank), 1], [0, *range(2, rank), 1], rng.sample(range(rank), rank)]
    )
    gap = rng.choice([1, 1, 1, 2])
    dense = torch.empty([*(sizes[dim] for dim in order), gap], dtype=dtype)[..., 0]
    return dense.permute([order.index(dim) for dim in range(rank)])


def convolutions(rng):
    """A random convolution, and its gradient."""
    count, groups, is_transposed = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 2, 4]), rng.random() < 0.3
    dtype = rng.choice([torch.float16, torch.float32, torch.float64])
    given, made = rng.choice([1, 1, 2]), rng.choice([1, 1, 2])
    image, kernel = ([rng.choice([1, 1, 3]) for _ in range(count)] for _ in range(2))
    channels = [groups * given, made] if is_transposed else [groups * made, given]
    tensors = operand(rng, [rng.choice([1, 3]), groups * given, *image], dtype), operand(rng, channels + kernel, dtype)
    padding = 0 if is_transposed else rng.choice([2, 3])
    options = [[rng.choice([1, 2])] * count, [padding] * count, [rng.choice([1, 1, 2])] * count]
    options += [is_transposed, [0] * count, groups]
    gradient = operand(rng, torch.convolution(*tensors, None, *options).shape, dtype)
    for op, args in (
        ("convolution", [*tensors, None, *options]),
        ("convolution_backward", [gradient, *tensors, None, *options, [True, True, False]]),
    ):
        yield {"op": f"aten.{op}.default", "args": real.encode(args, {}), "kwargs": {}}


def test_a_convolution_of_few_pixels_and_channels_has_eagers_layout(cli):
    rng = random.Random(0)
    batch = [call for _ in range(1500) for call in convolutions(rng)]
    with calls.Oracle(cli.path) as oracle:
        found = list(variations.compare(oracle, batch))
    # Eager's gradient kernels trip over a few weights with odd strides, which is no error of the caller's.
    assert sum(entry[0] == "right" for entry in found) > 0.995 * len(batch)
    assert not "\n".join("  ".join(map(calls.show, entry)) for entry in found if entry[0].startswith("wrong"))
    assert not "\n".join(map(soundness.describe, soundness.check(cli.path, batch[:300], points=10)))
