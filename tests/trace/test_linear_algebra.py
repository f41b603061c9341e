"""Linear algebra, forward and backward. Complex inputs bring in the lazily conjugated operands and results."""

import pytest
import torch
from replay import check
from torch import linalg

import metatrace


def definite(a):
    return a @ a.mH + torch.eye(3)


def tall(a):
    return torch.cat([a, a.flip(-1)], -2)


PROGRAMS = {
    "cholesky": lambda a: linalg.cholesky(definite(a)),
    "cholesky_inverse": lambda a: torch.cholesky_inverse(a.tril()),
    "cholesky_solve": lambda a: torch.cholesky_solve(a[..., :2], a.tril()),
    "cond": linalg.cond,
    "det": linalg.det,
    "eig": linalg.eig,
    "eigh": lambda a: linalg.eigh(definite(a)),
    "eigvals": linalg.eigvals,
    "householder_product": lambda a: linalg.householder_product(tall(a), a[..., 0]),
    "inv": linalg.inv,
    "lstsq": lambda a: linalg.lstsq(tall(a), tall(a.mT)).solution,
    "lu": lambda a: linalg.lu(tall(a))[1:],
    "lu_solve": lambda a: linalg.lu_solve(*linalg.lu_factor(a), a[..., :2, :] + 1, left=False),
    "matrix_exp": linalg.matrix_exp,
    "matrix_power": lambda a: linalg.matrix_power(a, -3),
    "ormqr": lambda a: torch.ormqr(a, a[..., 0], a),
    "pinv": lambda a: linalg.pinv(tall(a)),
    "qr": lambda a: linalg.qr(tall(a)),
    "slogdet": linalg.slogdet,
    "solve": lambda a: linalg.solve(a, a[..., :2] + 1),
    "solve_right": lambda a: linalg.solve(a, a[..., :2, :] + 1, left=False),
    "solve_triangular": lambda a: linalg.solve_triangular(a.mH, a[..., :2], upper=True),
    "svd": lambda a: linalg.svd(tall(a.real), full_matrices=False),
    "svd_legacy": lambda a: torch.svd(a.real),
    "svdvals": linalg.svdvals,
    "tensorinv": lambda a: linalg.tensorinv(a[0], 1),
    "tensorsolve": lambda a: linalg.tensorsolve(a[0], a[0, 0] + 1),
    "triangular_solve": lambda a: torch.triangular_solve(a[..., :2], a)[0],
    "vander": linalg.vander,
}


@pytest.mark.filterwarnings("ignore:torch.triangular_solve is deprecated")
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=str)
@pytest.mark.parametrize("name", PROGRAMS)
def test_gradients(name, dtype):
    def program(a):
        a = a.detach().requires_grad_()
        found = PROGRAMS[name](a)
        parts = found if isinstance(found, tuple) else (found,)
        return torch.autograd.grad(sum(part.abs().sum() for part in parts), a)

    check(program, lambda size: (torch.randn(size, 3, 3, dtype=dtype) + 3 * torch.eye(3),), others=(4, 7))


CONJUGATING = {
    "svd": lambda a: torch.svd(a).V,
    "solve": lambda a: linalg.solve(a, a[:2], left=False),
    "solve_empty": lambda a: linalg.solve(a, a[:0], left=False),
    "solve_resized": lambda a: linalg.solve(a, a[:2], left=False, out=a.new_empty(0)),
    "solve_copied": lambda a: linalg.solve(a, a[:2], left=False, out=a.new_empty(3, 2).mT),
    "solve_triangular": lambda a: linalg.solve_triangular(a.mH, a, upper=True),
}


@pytest.mark.parametrize("name", CONJUGATING)
def test_lazy_conjugation(name):
    a = torch.randn(3, 3, dtype=torch.complex64)
    graph = metatrace.trace(CONJUGATING[name], (a,))
    ours, real = graph.values[graph.outputs[0]], CONJUGATING[name](a)
    assert (ours.conj, tuple(ours.strides)) == (real.is_conj(), real.stride())
