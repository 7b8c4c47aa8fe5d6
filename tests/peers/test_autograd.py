import random

import numpy as np
import pytest
import torch

import lamina

VIEWS = [
    lambda x: x[0] if x.ndim else x[None],
    lambda x: x[..., 1:] if x.ndim and x.shape[-1] > 1 else x[...],
    lambda x: x[::2] if x.ndim else x[None],
    lambda x: x.transpose(0, -1),
    lambda x: x.unsqueeze(0),
    lambda x: x.view(-1) if x.is_contiguous() else x[...],
    lambda x: x.detach(),
]
NEW = [
    lambda x, other: x * 2,
    lambda x, other: x.sin(),
    lambda x, other: x.tanh(),
    lambda x, other: x * other,
    lambda x, other: x + other,
    lambda x, other: x / (other * other + 1),
    lambda x, other: x.clone(),
    lambda x, other: x.sum(0),
    lambda x, other: x.amax(-1),
    lambda x, other: x.new_ones(x.shape),
]
WRITES = [
    lambda x, other: x.add_(other),
    lambda x, other: x.sub_(other, alpha=0.5),
    lambda x, other: x.mul_(other),
    lambda x, other: x.mul_(0.5),
    lambda x, other: x.copy_(other),
    lambda x, other: x.tanh_(),
    lambda x, other: x.sin_(),
    lambda x, other: x.zero_(),
    lambda x, other: x.masked_fill_(x > 0.3, 0.7),
    lambda x, other: x.clamp_(min=-0.25),
    lambda x, other: x[None].__setitem__([0], other.sum()) if x.requires_grad else None,
    lambda x, other: x.__setitem__(x < -0.1, 0.6),
]


def run(library, options, seed):
    """A random program's values, first gradients and second gradients."""
    choices, numbers = random.Random(seed), np.random.default_rng(seed)

    def constant(shape):
        return library.tensor(numbers.standard_normal(tuple(shape)), dtype=library.float64, **options)

    leaves = [constant(shape).requires_grad_() for shape in [(3, 4), (3, 4), (4,)]]
    values = [x * 1 for x in leaves]
    for _ in range(12):
        x, source = choices.choice(values[-4:]), choices.choice(values)
        other = source + 0 if source.shape == x.shape else source.mean() + constant(x.shape)
        kind = choices.choice([VIEWS, VIEWS, NEW, WRITES, WRITES])
        result = choices.choice(kind)(*[x] if kind is VIEWS else [x, other])
        if kind is not WRITES:
            values.append(result)
    loss = sum(((x + constant(x.shape)) ** 2).sum() for x in values)
    first = library.autograd.grad(loss, leaves, create_graph=True, materialize_grads=True)
    second = library.autograd.grad(sum((x * x).sum() for x in (*first, *leaves)), leaves, retain_graph=True)
    loss.backward()
    return [x.numpy(force=True) for x in (*values, *first, *second, *[x.grad for x in leaves if x.grad is not None])]


@pytest.mark.parametrize("seed", range(100))
def test_random_programs_of_views_and_writes(seed):
    try:
        expected = run(torch, {}, seed)
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
        expected = None
    try:
        got = run(lamina, {"device": "reference"}, seed)
    except RuntimeError as error:
        assert expected is None and "modified by an inplace operation" in str(error)
        return
    for ours, theirs in zip(got, expected or got, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-8)


def test_complex_gradients():
    values = np.random.default_rng(0).standard_normal((2, 3, 3, 2)) @ [1, 1j]

    def gradients(library, **options):
        z, w = (library.tensor(x, requires_grad=True, **options) for x in values)
        y = (z @ w.conj()).exp() / (z + 2j) * w.real
        (y.abs().sum() + (y * w).sum().imag).backward()
        return [x.grad.numpy(force=True) for x in (z, w)]

    np.testing.assert_allclose(gradients(lamina, device="reference"), gradients(torch), rtol=1e-9)


@pytest.mark.parametrize("call", ["backward", "inputs", "grad"])
def test_the_order_and_effect_of_hooks(call):
    def calls(library, **options):
        x, seen = library.ones(2, requires_grad=True, **options), []
        y = x * 2
        y.retain_grad()
        x.register_hook(lambda g: seen.append(("x", g.tolist())) or g * 3)
        y.register_hook(lambda g: seen.append(("y", g.tolist())) or g * 5)
        y.grad_fn.register_prehook(lambda gs: seen.append("before"))
        y.grad_fn.register_hook(lambda gs, _: seen.append("after"))
        x.register_post_accumulate_grad_hook(lambda x: seen.append("accumulated"))
        if call == "grad":
            seen.append(library.autograd.grad(y.sum(), x)[0].tolist())
        else:
            y.sum().backward(inputs=[x] if call == "inputs" else None)
        return seen, [None if t.grad is None else t.grad.tolist() for t in (x, y)]

    assert calls(lamina, device="reference") == calls(torch)
