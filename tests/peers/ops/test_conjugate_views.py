"""Reads and writes through `conj()`, `mH` and their views, beside PyTorch."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch

import lamina

VIEWS = """
z.conj() | z.mH | z.H | z.adjoint() | t.conj(z)[1:] | z.conj().imag | z.conj().real | z.mH[0].imag | z[::2].conj()
z.conj().conj() | z.conj().diagonal() | z.conj().unbind(1)[2] | z.conj().view(9) | z.mH.reshape(9) | z.conj().t_()
z.conj().imag.mT[1] | z.conj().contiguous() | z[:, 0].conj().contiguous() | z.conj().resolve_conj() | z.conj()[None]
z.conj().as_strided((2, 2), (1, 3)) | z.conj().imag.resolve_neg() | z.conj_physical() | z.mH.mH | z[::2].conj().ravel()
"""
VIEWS = [view.strip() for line in VIEWS.strip().splitlines() for view in line.split("|")]
WRITES = [
    "v.mul_(w)",
    "v += 2",
    "v[0] = w * (v[-1] + 1)",
    "v[t.tensor([0])] = 3",
    "v.copy_(v.flip(0) * w)",
    "v.masked_fill_(v.real > 0, 2)",
    "v.zero_()",
    "v.exp_()",
    "z.mul_(w)",
]


def matrix(t):
    return t.tensor(np.random.default_rng(0).normal(size=(3, 3, 2)) @ [1, 1j])


def numbers(*tensors):
    return np.concatenate([np.ravel(x.tolist()) for x in tensors])


def written(t, z, w, view, write):
    scope = {"t": t, "z": z * 1, "w": w}
    before = (v := eval(view, scope)) * 1
    exec(write, scope | {"v": v})
    return scope["z"], v, before


def outcome(t, view, write, tracks):
    z, w = matrix(t).requires_grad_(tracks), t.tensor(1.5, dtype=t.float64, requires_grad=tracks)
    results = written(t, z, w, view, write)
    loss = sum((x * (2 + 1j) + 1).abs().sum() for x in results)
    return numbers(*results, *(t.autograd.grad(loss + w, [z, w]) if tracks else ()))


@pytest.mark.parametrize("view", VIEWS)
def test_writes_reach_the_base_and_gradients_pass_through_them(view):
    for write in WRITES:
        # PyTorch refuses a tracked write to a part of `unbind`, and forgets a `t_` when it redoes a view.
        for tracks in (False,) if "unbind" in view or "t_" in view else (False, True):
            ours, theirs = (outcome(t, view, write, tracks) for t in (lamina, torch))
            np.testing.assert_allclose(ours, theirs, 1e-12, 1e-12, err_msg=f"{write}, tracked: {tracks}")


@pytest.mark.parametrize("view", ["z.mH", "z.conj()[1:].imag"])
@pytest.mark.parametrize("how", ["compile", "trace", "vmap", "jvp", "nested grad"])
def test_under_transforms(view, how):
    def function(z, t=lamina):
        return t.cat([x.flatten() + 0j for x in written(t, z, 1.5, view, "v.mul_(w).add_(1)")]).conj()

    z, theirs = matrix(lamina).conj(), matrix(torch).conj().requires_grad_()
    expected = function(theirs, torch)
    if how == "vmap":
        result = lamina.func.vmap(function)(z[None])
    elif how == "jvp":  # the function is affine
        result = lamina.func.jvp(function, (z,), (z,))[1] + function(z * 0)
    elif how == "nested grad":
        result = lamina.func.vmap(lamina.func.grad(lambda x: function(x).abs().sum()))(z[None])
        (expected,) = torch.autograd.grad(expected.abs().sum(), theirs)
    else:
        result = (lamina.compile(function) if how == "compile" else lamina.trace(function, z))(z)
    np.testing.assert_allclose(numbers(result), numbers(expected), 1e-12, 1e-12)


def test_a_conjugate_has_its_own_place_on_the_tape():
    def gradients(t):
        z, leaf = matrix(t).requires_grad_(), matrix(t).conj().requires_grad_()
        c = z.conj()
        c.retain_grad()
        (c[0] * leaf[1]).exp().backward(matrix(t)[2].conj())
        return numbers(z.grad, c.grad, leaf.grad)

    np.testing.assert_allclose(gradients(lamina), gradients(torch))


@pytest.mark.parametrize("through", [lambda c: c.detach(), lambda c: c.data, copy.copy])
def test_aliases_write_through_too(through):
    z = matrix(lamina)
    through(z.conj()).fill_(1j)
    assert (z == -1j).all() and z.conj().is_conj() and z.conj().imag.is_neg() and not z.is_conj()


def test_it_sees_what_numpy_writes():
    array = np.array([1j, 2j])
    c = lamina.from_numpy(array).conj()
    assert c.tolist() == [-1j, -2j]
    array[0] = 5j
    assert c.tolist() == (c * 1).tolist() == [-5j, -2j]


def test_a_write_that_cannot_reach_the_base_is_refused():
    parts = lamina.view_as_real(matrix(lamina).conj())
    assert lamina.equal(parts[..., 1], -matrix(lamina).imag)
    with pytest.raises(RuntimeError, match="would not reach"):
        parts[0].zero_()


def saved(x):
    lamina.save(x, file := io.BytesIO())
    return lamina.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    "through",
    [saved, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: lamina.from_numpy(x.numpy())],
)
def test_copies_are_plain(through):
    z = matrix(lamina)
    for view in (z.mH, z.conj().imag[1:]):
        result = through(view)
        assert type(result) is lamina.Tensor and lamina.equal(result, view)
        assert repr(result) == repr(view)
        result.zero_()
        assert view.all()
