"""The transforms beside `torch.func`, and every function under them beside PyTorch's tape."""

import warnings

import pytest
import torch
from peers import function_programs, functional_programs
from peers.side_by_side import Scope, assert_same, compare_error, programs, tolerance_for

import lamina

TRANSFORMS = programs("""
t.func.grad(lambda x, v: (x @ v).tanh().sum(), (1, 0))(x, v)
t.func.grad_and_value(lambda d: (d["a"].prod() * d["b"][0].sum(), d["a"] * 2), has_aux=True)({"a": v, "b": [x, s]})
t.func.vjp(lambda x, m: (x @ m).softmax(1), x, m)[1](cube[0, :3])
t.func.jvp(lambda x, v: (x.sort().values * v, v.norm()), (x, v), (y, w))
t.func.jvp(t.func.grad(lambda x: x.logsumexp(1).prod()), (x,), (y,))
t.func.linearize(lambda x: x.sin().cumsum(1), x.detach())[1](y.detach())
t.func.vjp(lambda z: z * z.conj().exp(), t.complex(x, y))[1](t.complex(z, u))
t.func.jacrev(lambda x, v: (x @ v, {"n": v.norm()}), (0, 1))(x, v)  |  t.func.jacrev(t.sin, chunk_size=5)(x)
t.func.jacfwd(lambda x, v: ((x @ v, v.exp()), v), (1, 0), True)(x, v)
t.func.hessian(lambda v, w: (v.sin() * w).prod(), (0, 1))(v, w)
t.func.jacrev(t.func.jacfwd(t.func.jacrev(lambda v: v.softmax(0))))(v)
t.func.hessian(lambda x: t.linalg.cholesky(x @ x.T).sum())(x)
t.vmap(t.func.grad(lambda x: t.linalg.svdvals(x).prod()))(cube)
t.vmap(t.vmap(t.dot, (None, 1)), (0, None), 1)(x, m)  |  t.vmap(t.outer, (-1, None), -1, chunk_size=3)(x, v)
t.vmap(lambda x, i: x[i])(x, labels)  |  t.vmap(lambda x: x.mul_(x.sum()))(x.detach())
t.vmap(t.func.grad(lambda f, x: F.max_pool2d(F.conv2d(x, f), 2).relu_().sum()), (None, 0))(filters, image)
t.vmap(t.func.grad(lambda m, i: F.embedding(i, m).square().sum()), (None, 0))(m, grid)
t.autograd.functional.jacobian(lambda x, v: (x @ v, v.exp()), (x, v), create_graph=True)
t.autograd.functional.jacobian(lambda x: x.var(1), x, vectorize=True)
t.autograd.functional.hessian(lambda v, w: (v.sin() * w).prod(), (v, w))
t.autograd.functional.jvp(lambda x: x.softmax(0), x, y)  |  t.autograd.functional.vjp(t.mul, (x, v), y)
t.autograd.functional.hvp(t.prod, v, w, create_graph=True)  |  t.autograd.functional.vhp(t.prod, v, w)
""")

ERRORS = programs("""
t.vmap(t.add)(x, m)  |  t.vmap(t.sin, 2)(x)  |  t.vmap(t.sin, 0, 3)(x)  |  t.vmap(t.sin, (0, 0))(x)  |  t.vmap(t.sin)(s)
t.vmap(t.add)(x, 1)  |  t.vmap(lambda x: 1)(x)  |  t.vmap(t.sin, 0, None)(x)  |  t.vmap(t.sin, chunk_size=0)(x)
t.vmap(t.sin, randomness="x")(x)  |  t.vmap(t.rand_like)(x)  |  t.vmap(lambda x: x.sum().item())(x)
t.vmap(t.nonzero)(x)  |  t.vmap(v.add_)(x)  |  t.vmap(lambda x: x.requires_grad_())(x.detach())
t.func.grad(t.sin)(x)  |  t.func.grad(t.sum)(i)  |  t.func.grad(t.sum, 1)(x)  |  t.func.grad(t.sum, has_aux=True)(x)
t.func.grad(t.sum)(1.0)  |  t.func.grad(lambda x: 1.0)(x)  |  t.func.vjp(t.argmax, x)  |  t.func.vjp(t.sin, x)[1](v)
t.func.jvp(t.sin, x, y)  |  t.func.jvp(t.sin, (x,), (v,))  |  t.func.jvp(t.sin, (x,), (y, y))
t.func.jacrev(t.sin)(x * 1j)  |  t.func.jacfwd(t.sin)(x * 1j)  |  t.func.jacrev(t.sin, chunk_size=0)(x)
t.autograd.functional.vjp(t.sin, x)  |  t.autograd.functional.hessian(t.sin, x)
t.autograd.functional.jvp(t.sin, [x])
""")


def leaves(value):
    """The tensors, and the kinds of container around them."""
    if not isinstance(value, tuple | list | dict):
        return [value]
    parts = value.values() if isinstance(value, dict) else value
    return [type(value).__name__, *[x for part in parts for x in leaves(part)]]


class Globals(Scope):
    """A lambda in a program cannot see the operands, but it sees `t` and `F`."""

    def run(self, program):
        with warnings.catch_warnings(action="ignore"):
            return leaves(eval(program, {"t": self["t"], "F": self["F"]}, self))


@pytest.mark.parametrize("program", TRANSFORMS)
def test_transforms_agree_and_so_do_their_gradients(program):
    ours, theirs = Globals(lamina, "reference"), Globals(torch, "cpu")
    results, expected = ours.run(program), theirs.run(program)
    assert_same(results, expected, 1e-9)
    assert_same(ours.gradients(results), theirs.gradients(expected), 1e-9)


@pytest.mark.parametrize("program", ERRORS)
def test_errors_are_of_the_same_class(program):
    compare_error(program)


# A mask decides a shape, and the statistics would be written through `detach`.
UNMAPPABLE = ("s[s > 9]", "pos2.detach(); F.batch_norm")

PROGRAMS = [
    program
    for group in (function_programs.PROGRAMS, functional_programs.LAYERS, functional_programs.WINDOWED)
    for program in group
    if not any(word in program for word in UNMAPPABLE)
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_function_under_vmap_and_vjp(program):
    """Every floating-point operand is a batch of two copies."""
    theirs, ours = Scope(torch, "cpu"), Scope(lamina, "reference")
    returned = theirs.run(program)
    expected = {n: x for n, x in enumerate(returned) if getattr(x, "requires_grad", False)}

    def function(operands):
        scope = Scope(lamina, "reference")
        scope.update({name: x.clone() for name, x in operands.items()})
        results = scope.run(program)
        return [results[n] for n in expected]

    def with_gradients(operands):
        results, pull_back = lamina.func.vjp(function, operands)
        return [*results, *pull_back([ours.weights(x) for x in results])[0].values()]

    if expected:
        batches = {name: lamina.stack([ours[name].detach()] * 2) for name in sorted(theirs.leaves)}
        wanted = [*expected.values(), *theirs.gradients(returned)]
        found = [x[1] for x in lamina.vmap(with_gradients, randomness="different")(batches)]
        assert_same(found, wanted, tolerance_for(program, *wanted))
