"""The derivatives of eigenvalue and singular value decompositions, also where values repeat.

The vectors of a repeated value have no derivative, but the subspace that they span has one. These rules follow that
subspace without turning inside it. The matrix then does not stay diagonal in the vectors: its *core*, `V.mH @ A @ V`,
gains a full block for each repeated value. The textbook's divisions by gaps are really Sylvester equations in the core,
and solving them as such, with `sylvester`, is what makes the second and higher derivatives right.
"""

from __future__ import annotations

from typing import Any

from lamina.autodiff.rules import jvp_rule, partials, transposes
from lamina.core import primitives as p
from lamina.core.primitives import linalg
from lamina.core.tensor import Tensor
from lamina.functions.complex_numbers import adjoint
from lamina.functions.derivatives import conjugate
from lamina.functions.diagonals import diagonal
from lamina.functions.linalg.factor_rules import with_complement
from lamina.functions.linalg.matrices import epsilon, hermitian_part, real_part

# Values count as equal if they differ by this many roundings of the largest. LAPACK splits equal ones by about ten.
_ROUNDINGS = 32


@jvp_rule(linalg.sylvester)
def _sylvester(z: Tensor, *arguments: Any) -> Tensor:
    half = len(arguments) // 2
    (_, weights, *sides), (c_dot, _, right_dot, *left_dot) = arguments[:half], arguments[half:]
    terms = [] if c_dot is None else [c_dot]
    terms += [] if right_dot is None else [-(z @ right_dot)]
    terms += [dot @ z for dot in left_dot if dot is not None]
    return linalg.sylvester(sum(terms[1:], terms[0]), weights, *sides)


transposes(
    linalg.sylvester,
    lambda ct, c, weights, *sides: linalg.sylvester(ct, weights, *map(adjoint, sides)),
    *[None] * 3,
)


def _noise(values: Tensor) -> Tensor:
    """For each matrix of a batch, the largest gap that counts as none."""
    sizes = p.abs(values[..., None, :])
    return sizes.amax(-1, keepdim=True) * (_ROUNDINGS * epsilon(values)) if values._spec.shape[-1] else sizes


def _reciprocal(x: Tensor, noise: Tensor | float) -> Tensor:
    is_zero = p.abs(x) <= noise
    return p.where(is_zero, 0, 1 / p.where(is_zero, 1, x))


def _gaps(values: Tensor) -> Tensor:
    return values[..., None, :] - values[..., :, None]


def _diagonal(x: Tensor) -> Tensor:
    return diagonal(x, 0, -2, -1)


def _rotation(change: Tensor, values: Tensor, core: Tensor) -> tuple[Tensor, Tensor]:
    """Split a Hermitian change, in the basis of the vectors, into their rotation and the core's tangent."""
    weights = _reciprocal(_gaps(values), _noise(values))
    return linalg.sylvester(change, weights, core, core), p.where(weights == 0, change, 0)


@jvp_rule(linalg.eigh)
def _eigh(results: Any, a: Tensor, dot: Tensor, **_: Any) -> Any:
    values, vectors, core = results
    change = hermitian_part(adjoint(vectors) @ dot @ vectors)
    rotation, core_dot = _rotation(change, p.detach(values), core)
    return real_part(_diagonal(core_dot)), vectors @ rotation, core_dot


def _value_tangents(left: Tensor, dot: Tensor, right: Tensor) -> Tensor:
    """The diagonal of `left.mH @ dot @ right`."""
    return (conjugate(left) * (dot @ right)).sum(-2)


def _eigvalsh(y: Tensor, a: Tensor, dot: Tensor, **params: Any) -> Tensor:
    vectors = linalg.eigh(a, **params)[1]
    return real_part(_value_tangents(vectors, dot, vectors))


def _svdvals(y: Tensor, a: Tensor, dot: Tensor, name: str) -> Tensor:
    u, _, vh, _ = linalg.svd(a, is_full=False, name=name)
    return real_part(_value_tangents(u, dot, adjoint(vh)))


def _in_eigenbasis(vectors: Tensor, dot: Tensor) -> Tensor:
    factors, pivots, _ = linalg.lu_factor(p.detach(vectors), name=None)
    return linalg.solve(vectors, p.convert(dot, dtype=vectors.dtype) @ vectors, factors, pivots, is_adjoint=False)


@jvp_rule(linalg.eig)
def _eig(results: Any, a: Tensor, dot: Tensor, name: str) -> Any:
    values, vectors = results
    change = _in_eigenbasis(vectors, dot)
    moved = vectors @ (change * _reciprocal(_gaps(values), _noise(p.detach(values))))
    stretch = p.real((p.conj(vectors) * moved).sum(-2, keepdim=True))
    return _diagonal(change), moved - vectors * stretch


partials(linalg.eigvalsh, _eigvalsh)
partials(linalg.svdvals, _svdvals)
partials(linalg.eigvals, lambda y, a, dot, name: _diagonal(_in_eigenbasis(linalg.eig(a, name=name)[1], dot)))


def _within(change: Tensor, values: Tensor, core: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From `U.mH @ dot @ V`, how U and V turn within their own spans, and the core's tangent."""
    together, core_dot = _rotation(hermitian_part(change), values, core)
    weights = _reciprocal(values[..., None, :] + values[..., :, None], _noise(values))
    apart = linalg.sylvester((change - adjoint(change)) * 0.5, weights, core, -core)
    return together + apart, together - apart, core_dot


def _over_core(x: Tensor, values: Tensor, core: Tensor) -> Tensor:
    return linalg.sylvester(x, _reciprocal(values[..., None, :], _noise(values)), core)


def _tall_svd(u: Tensor, values: Tensor, v: Tensor, core: Tensor, dot: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    moved = dot @ v
    change = adjoint(u) @ moved
    u_turn, v_turn, core_dot = _within(change, values, core)
    if u._spec.shape[-2] == u._spec.shape[-1]:
        return u @ u_turn, v @ v_turn, core_dot
    return u @ (u_turn - _over_core(change, values, core)) + _over_core(moved, values, core), v @ v_turn, core_dot


@jvp_rule(linalg.svd)
def _svd(results: Any, a: Tensor, dot: Tensor, **_: Any) -> Any:
    (u, values, vh, core), (m, n) = results, a._spec.shape[-2:]
    v, values = adjoint(vh), p.detach(values)
    if m >= n:
        u_dot, v_dot, core_dot = _tall_svd(u[..., :n], values, v, core, dot)
    else:
        v_dot, u_dot, core_dot = _tall_svd(v[..., :m], values, u, core, adjoint(dot))
    return with_complement(u, u_dot), real_part(_diagonal(core_dot)), adjoint(with_complement(v, v_dot)), core_dot


def _tall_leading(a: Tensor, dot: Tensor, u: Tensor, v: Tensor, core: Tensor, spectrum: Tensor, basis: Tensor) -> Any:
    """`basis` holds all the right singular vectors, as constants.

    What was cut off enters as one remainder matrix and not by its own vectors, so no gap between two discarded values
    is ever divided by, and nothing changes if some of them are zero.
    """
    rank = u._spec.shape[-1]
    values, moved, moved_back = spectrum[..., :rank], dot @ v, adjoint(dot) @ u
    change = adjoint(u) @ moved
    u_turn, v_turn, core_dot = _within(change, values, core)
    u_push, v_push = moved - u @ change, moved_back - v @ adjoint(change)
    # Eliminating U's outward move leaves one equation for V's, in the squares. Scaled, they cannot overflow.
    scale = p.where(spectrum[..., None, :1] == 0, 1, spectrum[..., None, :1])
    rest, small_core = (a - u @ core @ adjoint(v)) @ basis / scale, core / scale
    is_kept = p.positions(shape=(spectrum._spec.shape[-1], 1), device=a.device) < rank
    kept, dropped = values[..., None, :] / scale, p.where(is_kept, 0, spectrum[..., :, None] / scale)
    noise = _ROUNDINGS * epsilon(a)
    weights = _reciprocal(kept - dropped, noise) * _reciprocal(kept + dropped, noise) / scale
    push = adjoint(basis) @ v_push @ small_core + adjoint(rest) @ u_push
    outward = linalg.sylvester(push, weights, small_core @ small_core * scale, adjoint(rest) @ rest * scale)
    u_dot = u @ u_turn + _over_core(u_push + rest @ outward * scale, values, core)
    return u_dot, v @ v_turn + basis @ outward, core_dot


@jvp_rule(linalg.svd_leading)
def _svd_leading(
    results: Any, a: Tensor, all_u: Tensor, spectrum: Tensor, all_vh: Tensor, dot: Tensor, *_: None, rank: int
) -> Any:
    (u, _, vh, core), (m, n) = results, a._spec.shape[-2:]
    if m >= n:
        u_dot, v_dot, core_dot = _tall_leading(a, dot, u, adjoint(vh), core, spectrum, adjoint(all_vh))
    else:
        v_dot, u_dot, core_dot = _tall_leading(adjoint(a), adjoint(dot), adjoint(vh), u, core, spectrum, all_u)
    return u_dot, real_part(_diagonal(core_dot)), adjoint(v_dot), core_dot
