"""The derivatives of eigenvalue and singular value decompositions, also where values repeat.

The vectors of a repeated value have no derivative, but the subspace that they span has one. These rules follow that
subspace without turning inside it. The matrix then does not stay diagonal in the vectors: its *core*, `V.mH @ A @ V`,
gains a full block for each repeated value. The textbook's divisions by gaps are really Sylvester equations in the core,
and solving them as such, with `sylvester`, is what makes the second and higher derivatives right.

Each rule is told which pairs of values are `merged`, and so count as one: it gets the results of `merged_pairs`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from lamina.core import primitives as p
from lamina.core.primitives import linalg
from lamina.core.tensor import Tensor
from lamina.ops.array.diagonals import diagonal
from lamina.ops.elementwise.unary import conjugate
from lamina.ops.linalg.matrices import adjoint, hermitian_part, real_part
from lamina.ops.rules.define import jvp_rule, partials, transposes
from lamina.ops.rules.linalg.factorizations import with_complement
from lamina.transforms.staging.fused import fused

Tensors: TypeAlias = Sequence[Tensor]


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


def _reciprocal(x: Tensor, is_merged: Tensor) -> Tensor:
    return p.where(is_merged, 0, 1 / p.where(is_merged, 1, x))


def _gaps(values: Tensor) -> Tensor:
    return values[..., None, :] - values[..., :, None]


def _diagonal(x: Tensor) -> Tensor:
    return diagonal(x, 0, -2, -1)


@fused(widen=False)
def _first_order_only(slopes: Tensor, core: Tensor) -> Tensor:
    """The slopes change with the values, in a way that the cotangents do not tell."""
    return slopes


@_first_order_only.jvp
def _refuse_slopes(y: Tensor, slopes: Tensor, core: Tensor, _: None, dot: Tensor) -> Tensor:
    return linalg.without_slopes(slopes, name="linalg.eigh or svd") * real_part(dot)


def _rotation(change: Tensor, values: Tensor, core: Tensor, merged: Tensors) -> tuple[Tensor, Tensor]:
    """Split a Hermitian change, in the basis of the vectors, into their rotation and the core's tangent.

    Where a pair has a slope, its vectors lean towards each other, and so carry what the values cannot.
    """
    rotation = linalg.sylvester(change, _reciprocal(_gaps(values), merged[0]), core, core)
    return rotation + change * _first_order_only(merged[-1], core), p.where(merged[0], change, 0)


def eigh(merged: Tensors, dot: Tensor, values: Tensor, vectors: Tensor, core: Tensor) -> tuple[Tensor, ...]:
    change = hermitian_part(adjoint(vectors) @ dot @ vectors)
    rotation, core_dot = _rotation(change, p.detach(values), core, merged)
    return real_part(_diagonal(change)), vectors @ rotation, core_dot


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


def eig(merged: Tensors, dot: Tensor, values: Tensor, vectors: Tensor) -> tuple[Tensor, ...]:
    change = _in_eigenbasis(vectors, dot)
    moved = vectors @ (change * _reciprocal(_gaps(values), merged[0]))
    stretch = p.real((p.conj(vectors) * moved).sum(-2, keepdim=True))
    return _diagonal(change), moved - vectors * stretch


partials(linalg.eigvalsh, _eigvalsh)
partials(linalg.svdvals, _svdvals)
partials(linalg.eigvals, lambda y, a, dot, name: _diagonal(_in_eigenbasis(linalg.eig(a, name=name)[1], dot)))


def _within(change: Tensor, values: Tensor, core: Tensor, merged: Tensors) -> tuple[Tensor, Tensor, Tensor]:
    """From `U.mH @ dot @ V`, how U and V turn within their own spans, and the core's tangent."""
    together, core_dot = _rotation(hermitian_part(change), values, core, merged)
    weights = _reciprocal(values[..., None, :] + values[..., :, None], merged[1])
    apart = linalg.sylvester((change - adjoint(change)) * 0.5, weights, core, -core)
    return together + apart, together - apart, core_dot


def _over_core(x: Tensor, values: Tensor, core: Tensor, merged: Tensors) -> Tensor:
    return linalg.sylvester(x, _reciprocal(values[..., None, :], merged[2]), core)


def _tall_svd(merged: Tensors, dot: Tensor, u: Tensor, values: Tensor, v: Tensor, core: Tensor) -> Tensors:
    moved = dot @ v
    change = adjoint(u) @ moved
    u_turn, v_turn, core_dot = _within(change, values, core, merged)
    if u._spec.shape[-2] == u._spec.shape[-1]:
        return u @ u_turn, v @ v_turn, core_dot
    return u @ u_turn + _over_core(moved - u @ change, values, core, merged), v @ v_turn, core_dot


def svd(merged: Tensors, dot: Tensor, u: Tensor, values: Tensor, vh: Tensor, core: Tensor) -> tuple[Tensor, ...]:
    (m, n), v, values = dot._spec.shape[-2:], adjoint(vh), p.detach(values)
    if m >= n:
        u_dot, v_dot, core_dot = _tall_svd(merged, dot, u[..., :n], values, v, core)
    else:
        v_dot, u_dot, core_dot = _tall_svd(merged, adjoint(dot), v[..., :m], values, u, core)
    return with_complement(u, u_dot), real_part(_diagonal(core_dot)), adjoint(with_complement(v, v_dot)), core_dot


def _tall_leading(merged: Tensors, dot: Tensor, a: Tensor, whole: Tensors, leading: Tensors) -> Tensors:
    """`whole` is the thin SVD, as constants, and `leading` is U, the core and V of what was kept.

    What was cut off enters as one remainder matrix and not by its own vectors, so no gap between two discarded values
    is ever divided by, and nothing changes if some of them are zero.
    """
    (all_u, spectrum, basis), (u, core, v) = whole, leading
    rank = u._spec.shape[-1]
    among_kept = [x[..., :rank, :rank] for x in merged]
    values, moved, moved_back = spectrum[..., :rank], dot @ v, adjoint(dot) @ u
    change = adjoint(u) @ moved
    u_turn, v_turn, core_dot = _within(change, values, core, among_kept)
    u_push, v_push = moved - u @ change, moved_back - v @ adjoint(change)
    # Eliminating U's outward move leaves one equation for V's, in the squares. Scaled, they cannot overflow.
    scale = p.where(spectrum[..., None, :1] == 0, 1, spectrum[..., None, :1])
    is_kept = p.positions(shape=(spectrum._spec.shape[-1], 1), device=a.device) < rank
    kept, dropped = values[..., None, :] / scale, p.where(is_kept, 0, spectrum[..., :, None] / scale)
    # The difference gives the remainder's derivative. Its value would drown small singular values in rounding.
    rest, small_core = (a - u @ core @ adjoint(v)) @ basis / scale, core / scale
    rest = rest - p.detach(rest) + all_u * dropped.mT
    is_merged = p.where(is_kept, among_kept[2], merged[0][..., :rank] | merged[1][..., :rank])
    weights = _reciprocal(kept - dropped, is_merged) * _reciprocal(kept + dropped, is_merged)
    push = adjoint(basis) @ v_push @ small_core + adjoint(rest) @ u_push
    outward = linalg.sylvester(push, weights, small_core @ small_core, adjoint(rest) @ rest)
    u_dot = u @ u_turn + _over_core(u_push + rest @ outward, values, core, among_kept)
    return u_dot, v @ v_turn + basis @ outward / scale, core_dot


def svd_leading(merged: Tensors, dot: Tensor, *saved: Tensor) -> tuple[Tensor, ...]:
    a, all_u, spectrum, all_vh, u, _, vh, core = saved
    whole, leading = (all_u, spectrum, adjoint(all_vh)), (u, core, adjoint(vh))
    if a._spec.shape[-2] >= a._spec.shape[-1]:
        u_dot, v_dot, core_dot = _tall_leading(merged, dot, a, whole, leading)
    else:
        v_dot, u_dot, core_dot = _tall_leading(merged, adjoint(dot), adjoint(a), whole[::-1], leading[::-1])
    return u_dot, real_part(_diagonal(core_dot)), adjoint(v_dot), core_dot
