import numpy as np
import pytest
import torch
from ops.test_einsum import random_network
from peers.side_by_side import Scope, assert_same, compare_error, programs

import lamina

PROGRAMS = """
t.einsum("ij,kj", x, y)  |  t.einsum("ij->ji", x)  |  t.einsum("ii->i", x[:, :3])  |  t.einsum("ii", x[:, :3])
t.einsum("...j,jk", cube.mT, m)  |  t.einsum("...j->j", cube)  |  t.einsum("b...,b...->...", cube, cube2)
t.einsum("ij,ij,j->i", x, col, v)  |  t.einsum("ij,jk", e, m)  |  t.einsum("ji,jk", e, e)  |  t.einsum(",", s, s)
t.einsum("aB,aB->", x, xt)  |  t.einsum("aB", x)  |  t.einsum("ij,jk,k", [x, m, m[0]])  |  t.einsum("ij,kj", i, i)
t.einsum(x, [0, 1], m, [1, 2], [2, 0])  |  t.einsum(cube, [..., 3], cube2, [..., 3], [...])
t.einsum("ij,ij->ij", b, b)  |  t.einsum("ij->i", i)
t.einsum("ij,j->ij", x, fv)  |  t.einsum("ij,kj", h, h)  |  t.einsum("ij,kj", t.complex(x, y), t.complex(y, z))
t.tensordot(cube, m)  |  t.tensordot(x, m, 1)  |  t.tensordot(v, w, 0)  |  t.tensordot(x, xt, ([1, -2], [1, 0]))
t.tensordot(x, col, ([1], [1]))  |  t.tensordot(x, m, t.tensor([1]))  |  t.tensordot(x, m, t.tensor([[1], [0]]))
t.kron(x, m)  |  v.kron(cube)  |  t.kron(f, s)  |  t.kron(i, f)  |  t.kron(b, b)  |  t.kron(e, x)
t.linalg.multi_dot([x, m])  |  t.linalg.multi_dot([v, m, m.T, w])  |  t.linalg.multi_dot([e, x.T, y, m])
"""

ERRORS = """
t.einsum("ij,jk", x, y)  |  t.einsum("ii", x)  |  t.einsum("i", x)  |  t.einsum("ij,jk", x)
t.einsum("ij->k", x)  |  t.einsum("ij->ii", x)  |  t.einsum("i.j", x)  |  t.einsum("ij")  |  t.einsum(x, [0, -1])
t.einsum("ij,kj", b, b)  |  t.einsum("ij,j", x, 2)
t.tensordot(x, y, 1)  |  t.tensordot(x, m, 3)  |  t.tensordot(x, m, -1)  |  t.tensordot(x, y, ([0], [0, 1]))
t.tensordot(x, f)  |  t.tensordot(x, y, ([2], [0]))  |  t.tensordot(x, y, ([0, 0], [0, 0]))
t.linalg.multi_dot([x])  |  t.linalg.multi_dot([x, y])  |  t.linalg.multi_dot([x, v, m])  |  t.linalg.multi_dot([f, m])
"""


@pytest.mark.parametrize("program", programs(PROGRAMS))
def test_values_and_gradients(program):
    """Strides are left out: PyTorch's depend on its path."""
    ours, theirs = Scope(lamina, "reference"), Scope(torch, "cpu")
    results, expected = ours.run(program), theirs.run(program)
    tolerance = max([{2: 5e-3, 4: 2e-5}.get(x.dtype.itemsize, 1e-9) for x in theirs.leaves.values()], default=0)
    assert_same(results, expected, tolerance)
    assert_same(ours.gradients(results), theirs.gradients(expected), tolerance)


@pytest.mark.parametrize("program", programs(ERRORS))
def test_errors(program):
    compare_error(program)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_two_orders_of_random_networks_on_the_cpu(dtype):
    def derivatives(t, equation, arrays):
        operands = [t.from_numpy(x).requires_grad_() for x in arrays]
        result = t.einsum(equation, *operands)
        first = t.autograd.grad((result * result.conj()).real.sum(), operands, create_graph=True)
        return [result, *first, *t.autograd.grad((first[0] * first[0].conj()).real.sum(), operands)]

    rng = np.random.default_rng(0)
    for _ in range(12):
        equation, shapes = random_network(rng, sizes=(2, 3, 5, 9, 1), most=4)
        arrays = [np.asarray(rng.random(x) + (1j * rng.random(x) if dtype == "complex128" else 0)) for x in shapes]
        assert_same(derivatives(lamina, equation, arrays), derivatives(torch, equation, arrays), 1e-9)
