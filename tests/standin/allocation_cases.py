"""Programs whose allocations are compared. Each takes a size `n`, and is listed with the values that it is run at."""

from functools import partial

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torchvision import ops as vision

BF16, F16, C64 = torch.bfloat16, torch.float16, torch.complex64
FLASH, EFFICIENT, CUDNN, MATH = (
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.MATH,
)
LAST = torch.channels_last


def new(*sizes, dtype=torch.float32, memory_format=torch.contiguous_format):
    return torch.empty(sizes, dtype=dtype, device="cuda", memory_format=memory_format)


def weight(*sizes, **options):
    return new(*sizes, **options).requires_grad_()


def indices(*sizes, dtype=torch.int64):
    return torch.zeros(sizes, dtype=dtype).cuda()


def transposed_inference(n):
    """It is folded, with a copy, since the weight requires grad."""
    parameter = torch.nn.Parameter(new(96, 64))
    with torch.no_grad():
        F.linear(new(n, 64, 50).mT, parameter)


def train(output, gradient=torch.empty_like):
    output.backward(gradient(output))


def contiguous_like(output):
    return new(*output.shape, dtype=output.dtype)


def attend(kernel, queries, keys, *, groups=8, head=64, dtype=BF16, is_masked=False, **options):
    query = weight(3, queries, 8, head, dtype=dtype).transpose(1, 2)
    key, value = (weight(3, keys, groups, head, dtype=dtype).transpose(1, 2) for _ in range(2))
    mask = new(3, 1, queries, keys, dtype=torch.bool) if is_masked else None
    with sdpa_kernel(kernel):
        output = F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=groups < 8, **options)
    train(output, contiguous_like)


def batch_norm(images, is_training=True):
    train(F.batch_norm(images, new(64), new(64), weight(64), weight(64), is_training))


def group_norm(images):
    train(F.group_norm(images, 8, weight(64, dtype=images.dtype), weight(64, dtype=images.dtype)), contiguous_like)


def convolve(images, filters, function=F.conv2d, gradient=contiguous_like, **options):
    train(function(images, filters, weight(64), **options), gradient)


def with_gaps(output):
    return new(output.shape[0], 96, *output.shape[2:])[:, :64]


def with_first_priority(heads):
    """PyTorch starts with this order, and on some GPUs changes it unless the program has asked for it."""
    with sdpa_kernel([FLASH, EFFICIENT, MATH, CUDNN], set_priority=True):
        return F.scaled_dot_product_attention(heads, heads, heads)


def under_autocast(n):
    with torch.autocast("cuda", F16):
        loss = F.cross_entropy(F.linear(weight(n, 64), weight(96, 64), weight(96)).softmax(1), indices(n))
    loss.backward()


def lstm_cell(n, make=weight):
    return torch.lstm_cell(make(n, 24), (make(n, 64), make(n, 64)), make(256, 24), make(256, 64), make(256), make(256))


def gru_cell(n, make=weight):
    return torch.gru_cell(make(n, 24), make(n, 64), make(192, 24), make(192, 64), make(192), make(192))


def cells_under_autocast(n):
    with torch.autocast("cuda", F16):
        output = lstm_cell(n)[0] + gru_cell(n)
    train(output)


def ctc(steps, **options):
    train(F.ctc_loss(weight(steps, 3, 100), indices(3, 8), [20] * 3, [8] * 3, **options))


def scatter(n, reduction):
    train(weight(200, 10).scatter_reduce(0, indices(n, 1).expand(-1, 10), weight(n, 10), reduction))


def transposed_like(output):
    return new(*output.mT.shape).mT


def train_twice(function, *operands):
    output = function(*operands)
    gradients = torch.autograd.grad(output, operands, torch.empty_like(output), create_graph=True)
    torch.autograd.backward(gradients, [*map(torch.empty_like, gradients)])


def penalise(n):
    """In the second step, autograd's two threads have made unequal numbers of nodes."""
    layers = [(weight(wide, narrow), weight(wide)) for narrow, wide in ((10, 32), (32, 20))]
    last = weight(1, 20)
    for _ in range(2):
        output = x = weight(n, 10)
        for layer in layers:
            output = F.linear(output, *layer).tanh()
        (gradient,) = torch.autograd.grad(F.linear(output, last).sum(), x, create_graph=True)
        (gradient.norm(dim=1) - 1).square().mean().backward()


def convolve_twice(images, filters, function=F.conv2d, **options):
    train_twice(partial(function, **options), images, filters, weight(16))


def logits_entropy(n, **options):
    return F.binary_cross_entropy_with_logits(weight(n, 10), weight(n, 10), new(10), **options)


def solve(matrices, sides, **options):
    return torch.linalg.solve_triangular(matrices, sides, upper=True, **options)


def strided(*sizes, **options):
    return new(*sizes, 2, **options)[..., 0]


def affine_grid(n, *image, gradient=torch.empty_like, aligns=False):
    train(F.affine_grid(weight(n, len(image), len(image) + 1), (n, 1, *image), aligns), gradient)


def expanded_like(output):
    return new().expand(output.shape)


def warp(images, gradient):
    """cuDNN samples it."""
    train(F.grid_sample(images, weight(images.shape[0], 2, 7, 7).permute(0, 2, 3, 1), align_corners=True), gradient)


def pool_regions(n):
    for pool in (vision.roi_align, vision.roi_pool, vision.ps_roi_align, vision.ps_roi_pool):
        train(pool(weight(2, 18, 20, 20).mT, new(5, n).T, 3), transposed_like)


def fake_quantize(n):
    torch.fake_quantize_per_tensor_affine(new(n, 100), 0.1, 0, 0, 255)
    torch.fake_quantize_per_tensor_affine(new(n, 100), new(1), new(1, dtype=torch.int32), 0, 255)
    torch.fake_quantize_per_channel_affine(new(n, 100), new(n), new(n), 0, 0, 255)


def observe(n, channels, is_by_row):
    state = new(channels), new(channels), new(channels), new(channels, dtype=torch.int32)
    torch.fused_moving_avg_obs_fake_quant(new(n, 1000), indices(1), indices(1), *state, 0.01, 0, 255, 0, is_by_row)


def masked_softmax(n):
    for kind, mask in enumerate([(n, n), (2, n), (2, 4, n, n)]):
        torch._masked_softmax(new(2, 4, n, n), new(*mask, dtype=torch.bool), 3, kind)


def strided_classes(*sizes, **options):
    scores, labels = strided(4, 8, *sizes).requires_grad_(), strided(4, *sizes, dtype=torch.int64)
    train(F.nll_loss(scores, labels, strided(8), **options))


def functional_batch_norm(n):
    torch.ops.aten._native_batch_norm_legit_functional(new(n, 64), *(new(64) for _ in range(4)), True, 0.1, 1e-5)


def efficient_kernel(n):
    heads = new(2, n, 4, 256, dtype=F16)
    torch.ops.aten._efficient_attention_forward(heads, heads, heads, None, None, None, None, None, 0.0, 0, True)


def without_cudnn(program):
    with torch.backends.cudnn.flags(enabled=False):
        return program()


def pool_strided(channels, count, *pools):
    for pool in pools:
        for sizes in ((channels, *[6] * count), (3, channels, *[6] * count)):
            train(pool(weight(*sizes).mT, 2))
            train(pool(weight(*sizes, 2)[..., 0], 2))


def chunked_entropy(n):
    options = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=25)
    train(F.linear_cross_entropy(weight(n, 16, dtype=BF16), weight(100, 16, dtype=BF16), indices(n), options=options))


SCANNED = (BF16, F16, torch.int8, torch.int16, torch.float64, torch.complex64, torch.complex128)
SCALED = ((torch.float32, torch.float32), (F16, F16), (torch.float32, torch.int32), (torch.int32, torch.int32))

# Each is traced with a symbolic `n` at the first value, and evaluated at all of them.
AT_EVERY_SIZE = {
    "linear": (lambda n: train(F.linear(weight(n, 512), weight(768, 512), weight(768))), [9000, 2, 1020, 1025, 70000]),
    "linear of a transposed batch, in inference": (transposed_inference, [4, 9]),
    "narrow linear": (lambda n: train(F.linear(weight(n, 8), weight(6, 8), weight(6))), [50000, 300]),
    "strided factors": (lambda n: new(n, 256)[:, ::2] @ new(128, 512)[:, ::2], [64, 3]),
    "batched product": (lambda n: train(weight(3, n, 32) @ weight(3, 32, n)), [64, 200]),
    "outer products": (lambda n: new(3, 64, 1) @ new(3, 1, n), [256, 127, 128]),
    "added matrix": (lambda n: new(n, 96, dtype=BF16).addmm(new(n, 8, dtype=BF16), new(8, 96, dtype=BF16)), [64, 5]),
    "grouped product": (lambda n: torch._grouped_mm(new(5, n, 64, dtype=BF16), new(5, 64, 32, dtype=BF16)), [64, 24]),
    "flash with dropout": (lambda n: attend(FLASH, n, n, groups=2, head=40, dropout_p=0.1), [1000, 129]),
    "efficient with a mask": (lambda n: attend(EFFICIENT, n, n, groups=2, is_masked=True), [900, 65]),
    "efficient in float32": (lambda n: attend(EFFICIENT, n, 77, head=128, dtype=torch.float32), [1000, 129]),
    "efficient with middling heads": (lambda n: attend(EFFICIENT, n, n, head=80), [1000, 129]),
    "efficient with large heads": (lambda n: attend(EFFICIENT, n, n, head=160, dropout_p=0.1), [1000, 129]),
    "cuDNN": (lambda n: attend(CUDNN, n, n, groups=2, is_causal=True), [1000, 129]),
    "math": (lambda n: attend(MATH, n, n, groups=2, is_causal=True, dropout_p=0.1), [100, 33]),
    "layer norm": (lambda n: train(F.layer_norm(weight(n, 4096), [4096], weight(4096), weight(4096))), [100, 7]),
    "rms norm": (
        lambda n: train(F.rms_norm(weight(n, 4096, dtype=BF16), [4096], weight(4096, dtype=BF16))),
        [70000, 7],
    ),
    "group norm": (lambda n: group_norm(weight(n, 64, 10, 10, dtype=BF16)), [3, 8]),
    "channels-last group norm": (lambda n: group_norm(weight(n, 64, 10, 10, memory_format=LAST)), [3, 8]),
    "cuDNN's batch norm": (lambda n: batch_norm(weight(n, 64, 10, 10, dtype=F16, memory_format=LAST)), [3, 8]),
    "frozen batch norm": (lambda n: batch_norm(weight(n, 64, 10, 10, memory_format=LAST), False), [3, 80]),
    "own batch norm": (lambda n: batch_norm(weight(n, 64, 10, 10, dtype=BF16, memory_format=LAST)), [30, 2, 900]),
    "batch norm of rows": (lambda n: batch_norm(weight(n, 64)), [3200, 1792, 1793]),
    "widening softmax": (lambda n: train(weight(30, n, dtype=F16).T.log_softmax(1, dtype=torch.float32)), [100, 7]),
    "autocast": (under_autocast, [100, 7]),
    "smoothed labels": (lambda n: train(F.cross_entropy(weight(n, 30), indices(n), label_smoothing=0.1)), [100, 7]),
    "squared error": (lambda n: train(F.mse_loss(weight(n, 1000), new(n, 1000))), [3000, 130, 131]),
    "dropout": (lambda n: train(F.dropout(weight(n, 100))), [300, 2]),
    "argmax": (lambda n: new(n, 150000).argmax(1), [3, 40, 600]),
    "column maxima": (lambda n: new(5000, n).max(0), [1000, 6, 33, 50]),
    "variance": (lambda n: new(8, n, 300, dtype=BF16).var((0, 2)), [5, 64]),
    "count": (lambda n: new(n, 1000, dtype=torch.bool).sum(), [3000, 4]),
    "logsumexp": (lambda n: new(n, 1000).logsumexp(0), [3000, 4]),
    "scan": (lambda n: new(n, dtype=torch.int32).cumsum(0), [150000, 128]),
    "scans of other dtypes": (lambda n: [new(n, dtype=each).cumsum(0, dtype=each) for each in SCANNED], [3000000, 100]),
    "other scans": (lambda n: (new(n, dtype=F16).cumprod(0), new(n, 2)[:, 0].logcumsumexp(0)), [150000, 100]),
    "sort": (lambda n: new(n, 5000).sort(), [3, 2, 200]),
    "sort of one row": (lambda n: new(n, dtype=torch.int64).sort(), [65536, 4096, 4097]),
    "sort of columns": (lambda n: new(n, 10).sort(0), [5000, 100]),
    "top-k": (lambda n: new(n, 15000).topk(50), [3, 21, 900]),
    "sampling": (lambda n: torch.multinomial(new(n, 150000), 1), [3, 32]),
    "gradient norms": (lambda n: torch._foreach_norm([new(n, 300), new(10)]), [300, 2]),
    "convolution": (lambda n: convolve(weight(n, 8, 20, 20, memory_format=LAST), weight(64, 8, 3, 3)), [2, 64]),
    "gradient with gaps": (lambda n: convolve(weight(n, 8, 9, 9), weight(64, 8, 3, 3), gradient=with_gaps), [2, 5]),
    "squeezed images": (lambda n: convolve(weight(n, 8, 1, 1), weight(64, 8, 1, 1, memory_format=LAST)), [2, 5]),
    "triangular systems": (lambda n: solve(new(n, 64, 64), new(n, 64, 9)), [20, 8]),
    "no right-hand sides": (lambda n: (solve(new(64, 64), new(n, 64, 0)), solve(new(n, 0, 0), new(n, 0, 4))), [20, 8]),
    "largest element": (lambda n: train(weight(n, 1000).max()), [3000, 4]),
    "upsampling": (lambda n: train(F.interpolate(weight(n, 8, 9, 9).mT, scale_factor=2)), [2, 5]),
    "depthwise": (lambda n: convolve(weight(n, 64, 20, 20).mT, weight(64, 1, 3, 3), groups=64), [2, 64]),
    "transposed": (lambda n: convolve(weight(n, 8, 9, 9).mT, weight(8, 64, 3, 3), F.conv_transpose2d), [2, 5]),
    "pooling": (lambda n: train(F.max_pool2d(weight(n, 8, 20, 20).mT, 2)), [2, 5]),
    "to the host": (lambda n: new(n, 100)[:, ::2].cpu(), [30, 2]),
    "from the host": (lambda n: torch.empty(n, 100).to("cuda", F16, non_blocking=True), [30, 2]),
    "embedding": (lambda n: train(F.embedding(indices(n), weight(50000, 64, dtype=BF16))), [8192, 3072, 3073, 60000]),
    "two embeddings": (lambda n: train(F.embedding(indices(n), weight(2, 64, dtype=BF16))), [8192, 100]),
    "bags": (lambda n: train(F.embedding_bag(indices(n), weight(50000, 64), indices(9), mode="sum")), [8192, 100]),
    "median": (lambda n: new(n, 100).median(), [30, 300]),
    "indexing": (lambda n: train(weight(1000, 64)[indices(n)]), [5000, 50]),
    "indexing two dimensions": (lambda n: train(weight(1000, 64)[indices(n, 1), indices(1, 30)]), [50, 500]),
    "indexing dimensions apart": (lambda n: train(weight(10, 16, 17)[indices(n), :, indices(n)]), [50, 5]),
    "LSTM cell": (lambda n: train(lstm_cell(n)[0]), [50, 9000]),
    "GRU cell": (lambda n: train(gru_cell(n)), [50, 9000]),
    "cells without gradients": (lambda n: (lstm_cell(n, new), gru_cell(n, new)), [50]),
    "cells under autocast": (cells_under_autocast, [50]),
    "distances": (lambda n: train(torch.cdist(weight(2, n, 7), weight(30, 7), p=1)), [100, 20000]),
    "distances in one set": (lambda n: train(torch.pdist(weight(n, 7))), [100, 1500]),
    "patches": (lambda n: train(F.unfold(weight(n, 5, 20, 20).mT, 3)), [2, 5]),
    "patches with gaps": (lambda n: train(F.fold(weight(n, 20, 25), 20, 2, stride=4)), [2, 5]),
    "windows": (lambda n: train(weight(30, n).unfold(1, 3, 2)), [200, 31]),
    "scattered maxima": (lambda n: scatter(n, "amax"), [1000, 30]),
    "CTC": (ctc, [40, 400]),
    "CTC without infinities": (lambda n: ctc(n, zero_infinity=True, reduction="sum"), [40, 400]),
    "bounded embedding": (lambda n: F.embedding(indices(n), new(1000, 16), max_norm=1.0), [5000, 50]),
    "soft margin": (lambda n: F.soft_margin_loss(new(n, 30), new(n, 30)), [100, 7]),
    "list maxima": (lambda n: torch._foreach_max([new(n, 300), new(10)]), [1000, 2]),
    "chunks": (lambda n: torch._chunk_cat([new(n, 30), new(10)], 0, 4), [1001, 8]),
    "strided chunks": (lambda n: torch._chunk_cat([new(30, n).T, new(10)], 0, 4), [1001, 8]),
    "strided selections": (
        lambda n: (new(50, n).T.aminmax(), new(50, n).T.mode(), new(50, n).T.kthvalue(2), new(50, n).T.histc()),
        [40, 300],
    ),
    "strided scans": (lambda n: (new(n, 50).T.cummax(1), new(n, 50).T.logcumsumexp(1)), [40, 3]),
    "adaptive maxima": (lambda n: train(F.adaptive_max_pool2d(weight(n, 3, 9, 9, memory_format=LAST), 2)), [2, 5]),
    "adaptive volumes": (lambda n: train(F.adaptive_avg_pool3d(weight(n, 3, 8, 8, 8).mT, 2), transposed_like), [2, 5]),
    "reflection": (lambda n: train(F.pad(weight(n, 3, 9, 9).mT, [1] * 4, "reflect"), transposed_like), [2, 5]),
    "antialiasing": (lambda n: F.interpolate(new(n, 3, 9, 9).mT, size=5, mode="bilinear", antialias=True), [2, 5]),
    "16-bit sampling": (lambda n: torch.multinomial(new(n, 2000, dtype=BF16), 3), [20, 3]),
    "sampling one row again": (lambda n: torch.multinomial(new(n, dtype=BF16), 3, True), [1000000, 100]),
    "capped norms": (lambda n: new(n, 1000, dtype=BF16).renorm(2, 1, 1), [5000, 20]),
    "clamp between tensors": (lambda n: train(torch.clamp(*(weight(n, 10, dtype=BF16) for _ in range(3)))), [100, 7]),
    "angles": (lambda n: train(weight(n, 10).atan2(weight(n, 10))), [100, 7]),
    "range": (lambda n: train(torch.add(*weight(n, 10).aminmax(dim=1))), [100, 7]),
    "entropy of logits": (lambda n: train(logits_entropy(n)), [100, 7]),
    "weighted positives": (lambda n: train(logits_entropy(n, pos_weight=new(10))), [100, 7]),
    "gradient penalty": (penalise, [100, 7]),
    "logits twice": (lambda n: train_twice(F.binary_cross_entropy_with_logits, weight(n), weight(n)), [100, 7]),
    "entropy twice": (lambda n: train_twice(F.binary_cross_entropy, weight(n, 10), weight(n, 10)), [100, 7]),
    "maximum twice": (lambda n: train_twice(lambda x: x.maximum(x.sin()).max(), weight(n, 10)), [100, 7]),
    "selection twice": (lambda n: train_twice(lambda x: x[indices(50)].topk(2)[0].sin(), weight(n, 10)), [100, 7]),
    "convolution twice": (lambda n: convolve_twice(weight(4, 8, n, 20), weight(16, 8, 3, 3), stride=2), [22, 9]),
    "groups twice": (
        lambda n: convolve_twice(
            weight(n, 8, 9, 9, memory_format=LAST), weight(16, 4, 3, 3, memory_format=LAST), groups=2
        ),
        [2, 5],
    ),
    "transposed twice": (
        lambda n: convolve_twice(weight(n, 8, 9, 9), weight(8, 16, 4, 4), F.conv_transpose2d, stride=2, padding=1),
        [2, 5],
    ),
    "deviations": (lambda n: (torch.normal(new(n, 300), new(n, 300)), torch.normal(0.0, new(300, n).T)), [5000, 3]),
    "margin": (lambda n: train(F.multi_margin_loss(weight(10, n).T, indices(n))), [2000000, 7]),
    "margin of labels": (lambda n: train(F.multilabel_margin_loss(weight(n, 3), indices(n, 3))), [2000000, 7]),
    "soft margin with gradients": (lambda n: train(F.soft_margin_loss(weight(n, 10), new(n, 10))), [100, 7]),
    "trace": (lambda n: train(weight(n, n).trace()), [100, 7]),
    "distances by a product": (lambda n: train(torch.cdist(weight(n, 10), weight(40, 10))), [100, 70]),
    "lists as indices": (lambda n: (train(weight(n, 10)[:, [0, 2, 3]]), train(weight(n, 9)[[0, 1], [1, 2]])), [100, 7]),
    "indices on the host": (lambda n: train(weight(n, 10)[torch.tensor([0, 2]), indices(2)]), [100, 7]),
    "scattered mean": (lambda n: new(n, 10).scatter_reduce(0, indices(4, 10), new(4, 10), "mean"), [100, 7]),
    "mean of slices": (lambda n: new(n, 10).index_reduce(0, indices(4), new(4, 10), "mean"), [100, 7]),
    "pools of strided images": (lambda n: pool_strided(n, 2, F.adaptive_avg_pool2d, F.adaptive_max_pool2d), [4, 9]),
    "pools of strided volumes": (
        lambda n: pool_strided(n, 3, F.avg_pool3d, F.max_pool3d, F.adaptive_max_pool3d),
        [4, 9],
    ),
    "strided shuffles": (lambda n: pool_strided(4 * n, 2, F.pixel_shuffle, F.pixel_unshuffle), [4, 9]),
    "samples": (lambda n: (torch.normal(new(n, 30), 1.0), new(n, 30, dtype=BF16).bernoulli()), [20, 3]),
    "affine grid": (lambda n: (affine_grid(n, 7, 11), affine_grid(n, 1, 11, aligns=True)), [50, 3]),
    "affine volume": (lambda n: affine_grid(3, 5, n, 11, gradient=expanded_like), [50, 3]),
    "warping": (lambda n: warp(weight(n, 3, 10, 10).mT, transposed_like), [50, 3]),
    "warping one image": (lambda n: warp(new(1, 3, 10, 10).expand(n, -1, -1, -1), expanded_like), [50, 3]),
    "regions": (pool_regions, [50, 3]),
    "gradient of capped norms": (lambda n: train(weight(n, 30).renorm(2, 0, 1)), [50, 3]),
    "capped complex norms": (lambda n: train(weight(n, 30, dtype=C64).renorm(2, 0, 1)), [50, 3]),
    "capped norms twice": (lambda n: train_twice(lambda x: x.renorm(2, 0, 1), weight(n, 30)), [50, 3]),
    "cosines": (lambda n: F.cosine_similarity(new(n, 30), new(n, 30)), [50, 3]),
    "powers of two": (lambda n: [new(n, dtype=a).ldexp(new(n, dtype=b)) for a, b in SCALED], [50, 3]),
    "norms of columns": (lambda n: torch.linalg.norm(new(n, 1000), dim=0), [3000, 4]),
    "matrix norms": (lambda n: [torch.linalg.matrix_norm(new(n, 1000), order) for order in (1, "fro")], [3000, 4]),
    "sum to a size": (lambda n: new(n, 1000, dtype=torch.int32).sum_to_size(1, 1000), [3000, 4]),
    "hashes": (lambda n: torch.hash_tensor(new(n, 1000), 0), [3000, 4]),
    "integer trace": (lambda n: new(n, n, dtype=torch.int32).trace(), [100, 7]),
    "equal NaNs": (lambda n: torch.isclose(new(n, 30), new(n, 30), 0, 0, True), [50, 3]),
    "pairs": (lambda n: torch.cartesian_prod(new(n), new(1), new(7)), [50, 3]),
    "flattened list": (lambda n: torch._utils._flatten_dense_tensors([strided(n, 30), new(n, 30)]), [50, 3]),
    "flat diagonal": (lambda n: torch.diagflat(new(n, 3).T), [50, 3]),
    "Vandermonde": (lambda n: (torch.vander(new(n), 9), torch.vander(new(n), 9, True)), [50, 3]),
    "mixed buckets": (lambda n: torch.bucketize(new(n, 30), new(9, dtype=torch.float64)), [50, 3]),
    "16-bit probabilities": (lambda n: new(n, 30).bernoulli_(new(n, 30, dtype=F16)), [50, 3]),
    "sampling from columns": (lambda n: torch.multinomial(new(30, n).T, 1), [50, 3]),
    "random slopes": (lambda n: train(F.rrelu(strided(n, 30).requires_grad_(), training=True)), [50, 3]),
    "fake quantisation": (fake_quantize, [50, 3]),
    "observers": (lambda n: (observe(n, 1, False), observe(n, n, True)), [3000, 3]),
    "int8 weights": (
        lambda n: torch._weight_int8pack_mm(
            new(64, n, dtype=BF16).T, new(96, 64, dtype=torch.int8), new(96, dtype=BF16)
        ),
        [50, 3],
    ),
    "masked softmax": (masked_softmax, [50, 1024, 1025]),
    "strided classes": (
        lambda n: (strided_classes(), strided_classes(n, 5), strided_classes(n, 5, reduction="none")),
        [50, 3],
    ),
    "strided group weights": (lambda n: train(F.group_norm(weight(n, 64, 9), 8, weight(128)[::2], weight(64))), [5, 3]),
    "functional batch norm": (functional_batch_norm, [3200, 30]),
    "batch norm without cuDNN": (lambda n: without_cudnn(lambda: batch_norm(weight(n, 64, 10, 10))), [5, 3]),
    "efficient kernel": (efficient_kernel, [50, 3]),
    "time first": (lambda n: torch.conv_tbc(new(n, 4, 8), new(3, 8, 16), new(16)), [50, 5]),
    "complex parts": (lambda n: [part(new(n, 30, dtype=C64)) for part in (torch.abs, torch.angle)], [50, 3]),
    "complex classes": (lambda n: [kind(new(n, 30, dtype=C64)) for kind in (torch.isinf, torch.isfinite)], [50, 3]),
    "conjugated factors": (lambda n: new(n, 30, dtype=C64).conj() @ new(30, 20, dtype=C64).conj(), [50, 3]),
    "complex linear": (lambda n: train(F.linear(weight(n, 30, dtype=C64), weight(20, 30, dtype=C64))), [50, 3]),
    "complex batches": (lambda n: train(torch.bmm(weight(2, n, 30, dtype=C64), weight(2, 30, 9, dtype=C64))), [50, 3]),
    "conjugated batches": (lambda n: torch.bmm(new(2, n, 30, dtype=C64).conj(), new(2, 30, 9, dtype=C64)), [50, 3]),
    "conjugated vector": (lambda n: new(n, 30, dtype=C64).conj() @ new(30, dtype=C64).conj(), [50, 3]),
    "complex dot products": (lambda n: torch.linalg.vecdot(new(n, 30, dtype=C64), new(n, 30, dtype=C64)), [50, 3]),
    "cosine embedding": (lambda n: F.cosine_embedding_loss(new(n, 30), new(n, 30), new(n)), [50, 3]),
    "scan in place": (lambda n: new(n, 30).T.cumsum_(1), [50, 3]),
    "median of numbers": (lambda n: [new(n, 30, dtype=dtype).nanmedian() for dtype in (F16, torch.int32)], [50, 3]),
    "fixed count of nonzeros": (lambda n: torch.nonzero_static(new(n, 3000).T, size=9), [50, 5000]),
    "multivariate gamma": (lambda n: new(n, 30).mvlgamma(3).mvlgamma_(2), [50, 3]),
    "normal distribution": (lambda n: torch.special.ndtr(new(n, 30)), [50, 3]),
    "widened powers": (lambda n: (torch.float_power(new(n, 30), new(30)), torch.float_power(2, new(n))), [50, 3]),
    "batches of powers": (lambda n: torch.linalg.vander(new(n, 2, dtype=torch.int32), N=7), [50, 3]),
    "searches": (
        lambda n: (
            torch.searchsorted(
                strided(n, 7), strided(n, 9, dtype=torch.float64), sorter=new(7, n, dtype=torch.int64).T
            ),
            torch.searchsorted(new(n), 3.0),
            torch.bucketize(strided(n, 7, dtype=F16), strided(9)),
        ),
        [50, 3],
    ),
    "one bilinear form": (lambda n: F.bilinear(new(n, 5), new(n, 7), new(1, 5, 7)), [50, 3]),
    "trace of a tall matrix": (lambda n: train(weight(n, 7).trace()), [50, 3]),
    "reflected volumes": (lambda n: F.pad(strided(n, 3, 4, 4, 4), [1] * 6, "reflect"), [50, 3]),
    "strided batch norm without parameters": (
        lambda n: [
            F.batch_norm(strided(n, 7, 3, dtype=dtype), new(7), new(7), scale, training=is_training)
            for dtype, scale, is_training in ((BF16, None, True), (torch.float32, new(7), True), (F16, None, False))
        ],
        [50, 3],
    ),
    "triplets": (lambda n: F.triplet_margin_loss(new(n, 7), new(n, 7), new(n, 7)), [50, 3]),
    "strided depthwise bias": (lambda n: F.conv2d(new(n, 8, 9, 9), new(8, 1, 3, 3), strided(8), groups=8), [50, 3]),
    "shuffled channels": (lambda n: [F.channel_shuffle(new(n, 4, 6, 6), groups) for groups in (1, 2, 4)], [50, 3]),
    "no distances": (
        lambda n: [train(torch.cdist(weight(n, size), weight(4 - size, size))) for size in (0, 4)],
        [50, 3],
    ),
    "periodic windows": (
        lambda n: [make(n, device="cuda") for make in (torch.hann_window, torch.blackman_window, torch.kaiser_window)],
        [128],
    ),
    "windows from several terms": (
        lambda n: [make(n, periodic=False, device="cuda") for make in (torch.blackman_window, torch.kaiser_window)],
        [50],
    ),
}

# Each is traced at every value. As formulas these are bounds, or list a result once for each way that it can be made.
AT_FIXED_SIZES = {
    "chunked cross entropy": (chunked_entropy, [50]),
    "chunks of strided tensors": (lambda n: torch._chunk_cat([new(30, 50).T, strided(50, 7)], 0, n), [4, 5, 50]),
    "decoding": (lambda n: attend(FLASH, 1, n, groups=2), [50, 5000, 40000]),
    "short flash": (lambda n: attend(FLASH, 100, n, head=128), [100, 900, 5000]),
    "reduction beyond 2 GiB": (lambda n: new(n, 9000, dtype=BF16).sum(0), [131072, 300001]),
    "narrow layer norm": (
        lambda n: train(F.layer_norm(weight(n, 96), [96], weight(96), weight(96))),
        [100, 65536, 200000],
    ),
    "narrow rms norm": (
        lambda n: train(F.rms_norm(weight(n, 96, dtype=BF16), [96], weight(96, dtype=BF16))),
        [70000, 100],
    ),
    "priorities": (lambda n: with_first_priority(new(2, 8, n, 64, dtype=BF16)), [2000]),
    "permutation": (lambda n: torch.randperm(n, device="cuda"), [100, 10000, 100000]),
}
