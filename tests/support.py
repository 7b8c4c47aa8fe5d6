"""What tests share. An op's meaning is tested on `reference`, which compiles nothing."""

import numpy as np

import lamina


def draw(*shape, dtype=lamina.float64, device="reference", seed=0):
    """Seeded values of order one, from NumPy."""
    values = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    values = values[0] + 1j * values[1] if dtype.is_complex else values[0]
    return lamina.tensor(
        values if dtype.is_differentiable else np.round(4 * values).astype(int), dtype=dtype, device=device
    )


def array(x):
    """A tensor's values in NumPy, with 16-bit floats widened."""
    if not isinstance(x, lamina.Tensor):
        return np.asarray(x)
    values = x.numpy(force=True)
    return values.astype(np.float32) if x.dtype in (lamina.float16, lamina.bfloat16) else values


TOLERANCES = {lamina.bfloat16: 2e-2, lamina.float16: 3e-3, lamina.float32: 2e-5, lamina.complex64: 2e-5}


def largest(values, scale=0):
    """The largest finite magnitude, or `scale` if that is larger."""
    return np.abs(values[np.isfinite(values)]).astype(float).max(initial=scale)


def assert_close(actual, expected, tolerance=None, *, scale=0):
    """The same shape, and values that agree as far as the dtype of `actual` allows, relative to the largest expected.

    Where those are what is left of terms that cancel, `scale` gives the size of the terms.
    """
    tolerance = tolerance or TOLERANCES.get(actual.dtype, 1e-10)
    got, want = array(actual), array(expected)
    assert got.shape == want.shape
    if got.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
    else:
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * largest(want, scale))


def check(function, expected, *operands):
    """`function` gives what `expected` does on arrays, and its gradients match finite differences."""
    result = function(*operands)
    assert_close(result, expected(*map(array, operands)))
    leaves = [x.detach().requires_grad_(x.dtype.is_differentiable) for x in operands]
    if result.dtype.is_differentiable and any(x.requires_grad for x in leaves):
        assert lamina.autograd.gradcheck(function, leaves)
