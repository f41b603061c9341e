"""MetaTensor and Storage as Python makes and reads them."""

import copy
import gc
import weakref

import pytest
import torch

from metatrace import InputError, MetaTensor, ShapeEnv, ShapeError


@pytest.fixture
def n():
    return ShapeEnv().new_symbol("n", min=1)


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.int32, torch.complex128])
@pytest.mark.parametrize(
    ("sizes", "strides"), [((), None), ((2, 3, 4), None), ((3, 0, 2), None), ((2, 3), (1, 5)), ((4, 3), (0, 1))]
)
def test_a_new_tensor_is_as_eager_makes_it(dtype, sizes, strides):
    ours = MetaTensor(sizes, dtype, strides=strides)
    real = torch.empty_strided(sizes, strides, dtype=dtype) if strides else torch.empty(sizes, dtype=dtype)
    assert (ours.sizes, ours.strides, ours.offset, ours.numel) == (real.shape, real.stride(), 0, real.numel())
    assert (f"torch.{ours.dtype}", ours.itemsize) == (str(dtype), real.itemsize)
    assert (ours.storage.nbytes, ours.storage.device) == (real.untyped_storage().nbytes(), "cpu")
    assert (ours.base, ours.conj, ours.neg, ours.requires_grad) == (None, False, False, False)


def test_sizes_may_be_formulas(n):
    tensor = MetaTensor((2, n, 8), "float16", device=torch.device("cuda", 1))
    assert (tensor.strides, tensor.numel, tensor.storage.nbytes) == ((8 * n, 8, 1), 16 * n, 32 * n)
    assert (tensor.env, tensor.device) == (n.env, "cuda:1")


def test_a_view_shares_its_storage_and_a_new_tensor_does_not(n):
    base = MetaTensor((n, 8), device="cuda:0")
    row = base.as_strided((8,), (1,), 8 * n - 8)
    half = row.as_strided((4,), (2,))
    assert (half.offset, half.base, half.storage) == (8 * n - 8, base, base.storage)
    other = base.new_empty((n,), "int64")
    assert (other.dtype, other.device, other.env) == ("int64", "cuda:0", n.env)
    assert len({base.storage, row.storage, other.storage}) == 2
    assert len({base, row.base, row, MetaTensor((n, 8), device="cuda:0")}) == 3
    assert n.env.guards == ()


def test_a_view_that_may_not_fit_leaves_a_guard(n):
    MetaTensor((n,)).as_strided((3,), (2,))
    assert [*map(str, n.env.guards)] == ["n >= 5"]


def test_the_repr_shows_what_is_unusual(n):
    base = MetaTensor((n, 4), "bfloat16", device="cuda:0", requires_grad=True)
    assert repr(MetaTensor((2, n))) == "<MetaTensor float32[2, n]>"
    assert repr(base.as_strided((2, n), (1, 4), 1)) == (
        "<MetaTensor bfloat16[2, n] strides=[1, 4] offset=1 cuda:0 view requires_grad>"
    )
    assert repr(base.storage).startswith("<Storage of 8*n bytes on cuda:0 at 0x")


def test_parts_outlive_their_tensor():
    tensor = MetaTensor((ShapeEnv().new_symbol("n", min=1), 4))
    view, storage, sizes, watcher = tensor.as_strided((2,), (1,)), tensor.storage, tensor.sizes, weakref.ref(tensor)
    assert copy.deepcopy(tensor) is tensor
    del tensor
    gc.collect()
    assert watcher() is None
    assert (view.storage, view.base.sizes, storage.nbytes.evaluate(n=3)) == (storage, sizes, 48)


MISUSES = {
    "MetaTensor(3)": TypeError,
    "MetaTensor('ab')": TypeError,
    "MetaTensor((1.5,))": TypeError,
    "MetaTensor((None,))": TypeError,
    "MetaTensor((n > 1,))": TypeError,
    "MetaTensor((2,), 'float33')": InputError,
    "MetaTensor((2,), device='cuda:x')": InputError,
    "MetaTensor((2,), 'int64', requires_grad=True)": ShapeError,
    "MetaTensor((-1,))": ShapeError,
    "MetaTensor((-n,))": ShapeError,
    "MetaTensor((2,), strides=(-1,))": ShapeError,
    "MetaTensor((2,), strides=(1, 1))": ShapeError,
    "MetaTensor((2,), offset=-1)": ShapeError,
    "MetaTensor((1,) * 65)": ShapeError,
    "MetaTensor((2**40, 2**40))": ShapeError,
    "MetaTensor((n,), env=ShapeEnv())": InputError,
    "MetaTensor((2,)).new_empty((n,))": InputError,
    "MetaTensor((2,)).as_strided((3,), (1,))": ShapeError,
    "MetaTensor((2,)).as_strided((1,), None)": TypeError,
    "MetaTensor.__new__(MetaTensor).sizes": TypeError,
    "setattr(MetaTensor((2,)), 'sizes', (3,))": AttributeError,
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("text", MISUSES)
def test_misuse_raises(n, text):
    with pytest.raises(MISUSES[text]):
        eval(text, {"MetaTensor": MetaTensor, "ShapeEnv": ShapeEnv, "n": n})
