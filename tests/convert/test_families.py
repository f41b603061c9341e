"""Generated families of views, aliases, gradients and deaths, against the real tensors and PyTorch's own converter."""

import itertools
import math
import weakref

import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch._subclasses.meta_utils import MetaConverter as TorchConverter

from metatrace import FakeTensor, MetaConverter, ShapeEnv, first_difference

SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=300)
VIEW_KINDS = ["default", "in_custom_function", "multi_output", "no_grad", "inference"]
# PyTorch's converter cannot rebuild a real view of a conjugated base, nor a complex view of a base of other sizes.
PYTORCH_FAILURES = ("view_as_real doesn't work on unresolved conjugated", "Tensor must have a last dimension of size 2")


def under(mode, step):
    def run(tensor, number):
        with mode():
            return step(tensor, number)

    return run


def with_grad(tensor, grad):
    tensor.grad = grad
    return tensor


def on_same_storage(tensor, number):
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage(), 0, (min(tensor.numel(), 1),), (number,))


# Each takes a tensor and a small number. One that PyTorch rejects is skipped.
DERIVATIONS = {
    "select": lambda t, n: t[n],
    "slice": lambda t, n: t[..., n::2],
    "transpose": lambda t, n: t.transpose(0, -1),
    "expand": lambda t, n: t.expand(n, *t.shape),
    "flatten": lambda t, n: t.flatten(),
    "unfold": lambda t, n: t.unfold(0, 2, 1),
    "diagonal": lambda t, n: t.diagonal(n),
    "unbind": lambda t, n: t.unbind()[n],
    "view without grad": under(torch.no_grad, lambda t, n: t[n:]),
    "view in inference mode": under(torch.inference_mode, lambda t, n: t[n:]),
    "clone in inference mode": under(torch.inference_mode, lambda t, n: t.clone()),
    "conj": lambda t, n: t.conj(),
    "imag of conj": lambda t, n: t.conj().imag,
    "as real": lambda t, n: torch.view_as_real(t),
    "as complex": lambda t, n: torch.view_as_complex(t),
    "as bytes": lambda t, n: t.view(torch.uint8),
    "detach": lambda t, n: t.detach(),
    "data": lambda t, n: t.data,
    "same storage": on_same_storage,
    "parameter": lambda t, n: torch.nn.Parameter(t),
    "leaf view": lambda t, n: t[n:].requires_grad_(),
    "clone": lambda t, n: t.clone(),
    "own gradient": lambda t, n: with_grad(t, torch.zeros_like(t)).grad,
    "gradient in a bucket": lambda t, n: with_grad(t, t.new_zeros(t.numel() + n)[n:].view(t.shape)).grad,
    "gradient on the same storage": lambda t, n: with_grad(t, t.detach()).grad,
}
# PyTorch's converter misses these, once it has seen the tensor.
MUTATIONS = {
    "t_": lambda t, n: t.t_(),
    "unsqueeze_": lambda t, n: t.unsqueeze_(0),
    "add_": lambda t, n: t.add_(torch.zeros((), dtype=t.dtype, requires_grad=True)),
    "resize_": lambda t, n: t.resize_(40 * n),
    "requires_grad_": lambda t, n: t.requires_grad_(n > 0),
    "new data": lambda t, n: setattr(t, "data", t.data.clone()),
    "drop the gradient": lambda t, n: with_grad(t, None),
}
STEPS = DERIVATIONS | MUTATIONS

roots = st.lists(
    st.tuples(
        st.lists(st.sampled_from([2, 3, 4, 1, 0]), max_size=3),
        st.sampled_from([torch.float32, torch.complex64, torch.float16]),
        st.booleans(),
    ),
    min_size=1,
    max_size=2,
)


def scripts(names):
    return st.lists(st.tuples(st.sampled_from(names), st.integers(0, 9), st.integers(0, 2)), min_size=10, max_size=30)


def plant(roots):
    return [torch.zeros(sizes, dtype=dtype, requires_grad=requires_grad) for sizes, dtype, requires_grad in roots]


def grow(family, name, at, number):
    try:
        result = STEPS[name](family[at], number)
    except (RuntimeError, IndexError, TypeError, ValueError):
        return
    if name in DERIVATIONS:
        family.append(result)


def is_leaf(tensor):
    try:
        return tensor.is_leaf
    except RuntimeError:
        return False


def fields(tensor):
    """The fields of a tensor of either library, through its base and its gradient. Formulas give their examples."""
    if tensor is None:
        return None
    if isinstance(tensor, FakeTensor):
        examples = {name: symbol.example for name, symbol in tensor.env.symbols.items()}
        numbers = (tensor.sizes, tensor.strides, tensor.offset, tensor.storage.nbytes)
        return (
            (tensor.dtype, *eval(str(numbers), examples)),
            (tensor.conj, tensor.neg, tensor.requires_grad, tensor.is_leaf, tensor.is_inference, tensor.is_parameter),
            (tensor.view_kind, fields(tensor.base), fields(tensor.grad)),
        )
    numbers = (tuple(tensor.shape), tensor.stride(), tensor.storage_offset(), tensor.untyped_storage().nbytes())
    marks = (tensor.is_inference(), isinstance(tensor, torch.nn.Parameter))
    view_kind = VIEW_KINDS[torch._C._autograd._get_creation_meta(tensor).value] if tensor._is_view() else None
    return (
        (str(tensor.dtype).removeprefix("torch."), *numbers),
        (tensor.is_conj(), tensor.is_neg(), tensor.requires_grad, is_leaf(tensor), *marks),
        (view_kind, fields(tensor._base), fields(tensor.grad)),
    )


def relatives(tensors):
    for tensor in tensors:
        if tensor is not None:
            yield tensor
            yield from relatives([tensor.base if isinstance(tensor, FakeTensor) else tensor._base, tensor.grad])


def sharing(tensors):
    """For each tensor, base and gradient: the first that is the same tensor, and the first on the same storage."""
    everyone = list(relatives(tensors))
    storages = [tensor.storage if isinstance(tensor, FakeTensor) else tensor.untyped_storage() for tensor in everyone]
    return [[list(map(id, objects)).index(id(item)) for item in objects] for objects in (everyone, storages)]


def assert_agree(tensors, fakes):
    assert list(map(fields, fakes)) == list(map(fields, tensors))
    assert sharing(fakes) == sharing(tensors)


@SEEDED
@given(roots, scripts([*STEPS, *["convert", "drop the tensor", "drop the fake"] * 5]), st.booleans())
def test_fakes_follow_a_family_as_it_grows_changes_and_dies(roots, script, is_symbolic):
    env = ShapeEnv()
    convert = MetaConverter(env if is_symbolic else None)
    family, kept = plant(roots), []
    for name, at, number in script:
        at %= len(family)
        if name == "convert":
            kept.append(convert(family[at]))
            assert_agree([family[at]], kept[-1:])
        elif name == "drop the fake":
            del kept[number : number + 1]
        elif name == "drop the tensor":
            family[at] = torch.zeros_like(family[at])
        else:
            grow(family, name, at, number)

    fakes = list(map(convert, family))
    assert_agree(family, fakes)
    assert all(convert(t) is fake and first_difference(t, fake) is None for t, fake in zip(family, fakes, strict=True))
    assert env.guards == env.layout_guards == ()

    sources = [weakref.ref(source) for t in relatives(family) for source in (t, t.untyped_storage())]
    family.clear()
    assert not any(source() is not None for source in sources)


@SEEDED
@given(roots, scripts(list(DERIVATIONS)), st.randoms(use_true_random=False))
def test_fakes_agree_with_pytorchs_in_any_order(roots, script, random):
    family = plant(roots)
    for name, at, number in script:
        grow(family, name, at % len(family), number)
    random.shuffle(family)
    ours = list(map(MetaConverter(), family))
    assert_agree(family, ours)
    try:
        theirs = list(map(TorchConverter(), family))
    except RuntimeError as error:
        assume(not str(error).startswith(PYTORCH_FAILURES))
        raise
    assert_agree(theirs, ours)


@SEEDED
@given(st.lists(st.integers(2, 4), min_size=1, max_size=4), st.data())
def test_the_formulas_of_a_dense_tensor_hold_at_other_sizes(sizes, data):
    order = data.draw(st.permutations(range(len(sizes))))
    fake = MetaConverter(ShapeEnv())(torch.empty_permuted(sizes, order))
    for others in itertools.product((1, 5), repeat=len(sizes)):
        point = {str(symbol): size for symbol, size in zip(fake.sizes, others, strict=True)}
        strides, nbytes = eval(str((fake.strides, fake.storage.nbytes)), point)
        assert (strides, nbytes) == (torch.empty_permuted(others, order).stride(), 4 * math.prod(others))
