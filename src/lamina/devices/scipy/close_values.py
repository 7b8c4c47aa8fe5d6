"""Which of a decomposition's close values its derivative takes as one, judged by what a loss does with them.

The derivative has a term `turn / gap` for each pair of values, where `turn` is how fast the loss changes as the two
vectors rotate into each other. A pair is *merged*, and its term dropped, if the gap is next to nothing and the turn is
rounding too: the loss then depends only on the subspace.

A loss that weighs the vectors by a function `f` of their values has a turn that shrinks with the gap, and a term that
does not. Rounding swallows that turn. But the term is also `slope * both`, where `both` is the Hermitian part of the
vectors' cotangent in their own basis, and `slope = f' / 2f` is the ratio of the values' cotangents to the diagonal of
`both`. If the two values of a pair agree on that ratio, it gives their term. If not, no right number can be had.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from lamina.core.memory.numpy_views import Array
from lamina.core.primitives import linalg as p

# The share of a gradient that the rounding of close pairs' terms may come to.
_TOLERANCE = 3e-3
# Equal values come out of LAPACK about ten roundings apart.
_REPEAT_ROUNDINGS = 32
# Across a gap, a slope may change by this many times its square times the gap. That of an inverse root changes by 4.
_DRIFT = 16

_PHASE = "the loss depends on the phase of a complex vector, which is arbitrary, so it has no derivative"
_ONE_VECTOR = (
    "values repeat, and the loss depends on single vectors of theirs, which are arbitrary, so it has no derivative. "
    "Use the whole subspace of a repeated value"
)
_VECTOR_OF_VALUES = (
    "values repeat, and the loss uses both them and their vectors, or is differentiated twice. "
    "A vector of values cannot carry that derivative"
)
_AS_MATRIX = ": pass as_matrix=True to linalg.eigh, svd or svd_truncated, and use that matrix, not its diagonal"
_ZERO = (
    "a singular value is zero, and the derivative through its vectors cannot be had. "
    "Leave it out, as linalg.svd_truncated does with a rank or a tolerance"
)


@dataclass
class _Terms:
    """Terms of one kind. Each array holds sizes, with a matrix of them for each matrix of the batch."""

    gap: Array
    turn: Array
    # The size of what the turn was summed from, which sets its rounding.
    size: Array
    is_close: Array
    # Whether the gap is rounding even beside the pair's own values.
    is_repeat: Array
    # How large a term the cotangents of the values hint at. It is infinite if they hint at one of any size.
    hint: Array
    if_turned: str
    if_lost: str
    # The slope of each pair, or NaN if it has none; and the term that it gives.
    slope: Any = np.nan
    by_slope: Any = np.nan


@dataclass
class _Loss:
    """Some matrices of a batch, and the cotangents of their results."""

    name: str
    batch: tuple[int, ...]
    positions: Array
    eps: float
    # Gaps up to this have no reciprocal.
    tie: Array
    values: Array
    of_values: Array | None
    of_core: Array | None
    # Whether every cotangent of the whole batch is zero, and yet the derivative or one of it may not be.
    is_all_zero: bool

    @property
    def largest(self) -> Array:
        return np.abs(self.values).max(-1)[:, None, None]

    def fail(self, is_at_fault: Array, problem: str) -> NoReturn:
        position = self.positions[is_at_fault.reshape(len(self.positions), -1).any(-1).argmax()]
        raise p.failure(self.name, self.batch, position, problem)

    def is_close(self, gap: Array) -> Array:
        return gap <= np.maximum(p.CLOSE_ROUNDINGS * self.eps * self.largest, self.tie)

    def between(self, turn: Array, sizes: Array, is_axis: Array, hint: Array, advice: str) -> _Terms:
        """The terms of the gaps between values. Those whose vectors are coordinate axes were not rounded."""
        gap, own = np.abs(_gaps(self.values)), _sums(np.abs(self.values)) / 2
        is_rounding = gap <= np.minimum(_REPEAT_ROUNDINGS * self.eps * self.largest, self.eps**0.5 * own)
        is_repeat = (gap <= self.tie) | (is_rounding & ~(is_axis[:, None, :] & is_axis[:, :, None]))
        is_close, others = self.is_close(gap), ~np.eye(gap.shape[-1], dtype=bool)
        if self.of_values is not None:
            # Among many close values, some pairs' cotangents are equal by chance.
            spread = np.where(is_close, np.abs(_gaps(self.of_values)), 0).max(-1)
            hint = np.maximum(hint, np.minimum(spread[:, None, :], spread[:, :, None]))
            # A function that is zero at the value, as the logarithm is at 1, leaves its vectors without cotangents.
            is_used = (_sums(np.abs(self.of_values)) > 0) | self.is_all_zero
            hint = np.where((gap <= self.tie) & (_sums(sizes) == 0) & is_used, np.inf, hint)
        turn, hint = np.abs(turn) * others, np.where(others, hint, 0)
        lost = _VECTOR_OF_VALUES + advice
        return _Terms(gap, turn, _sums(sizes), is_close, is_repeat, hint, _ONE_VECTOR, lost)

    def near_zero(self, gap: Array, turn: Array, size: Array, weight: Array, exists: Any) -> _Terms:
        """The terms that divide by singular values themselves, whose cotangents have this weight."""
        is_used = self.is_all_zero and (self.of_values is not None or self.of_core is not None)
        hint = np.where(exists, np.where(is_used & (gap <= self.tie), np.inf, weight), 0)
        return _Terms(gap, np.abs(turn), size, self.is_close(gap), gap <= self.tie, hint, _ZERO, _ZERO)

    def merged(self, *kinds: _Terms) -> list[Array]:
        """Which terms of each kind are not divided, and then the slopes that stand in for some of the first kind."""
        terms = [np.where(x.is_repeat | (x.turn <= self.eps**0.75 * x.size), 0, x.turn / x.gap) for x in kinds]
        terms += [x for x in (self.of_values, self.of_core) if x is not None]
        gradient = np.hypot.reduce([_norm(x) for x in terms])[:, None, None]
        masks, slopes = zip(*[self._merged(x, gradient) for x in kinds])
        return [*masks, slopes[0]]

    def _merged(self, x: _Terms, gradient: Array) -> tuple[Array, Array]:
        is_weighed = x.is_close & (np.fmax(x.hint, np.abs(x.by_slope)) > self.eps**0.5 * gradient)
        errors = np.where(is_weighed, np.where(x.gap <= self.tie, np.inf, self.eps * x.size / x.gap), 0)
        # A slope is used where its own drift across the gap is the lesser error.
        is_sloped = is_weighed & (np.abs(x.by_slope * x.slope) * x.gap < errors)
        errors = np.where(is_sloped, 0, errors)
        whole = np.hypot(gradient[:, 0, 0], _norm(np.where(is_sloped, x.by_slope, 0)))
        is_lost = np.isinf(errors).any((-2, -1)) | (_norm(errors) > _TOLERANCE * whole)
        # A cotangent that is not finite is passed on, for a gradient scaler to see.
        is_finite: Any = np.isfinite(x.size).all((-2, -1), keepdims=True)
        if (is_lost := is_lost & is_finite[:, 0, 0]).any():
            self.fail(is_lost, x.if_lost)
        floor = _REPEAT_ROUNDINGS * self.eps * np.clip(self.largest, 1, 1000)  # for a cotangent that has cancelled
        is_still = x.turn <= np.where(x.is_repeat, self.eps**0.5 * x.size + floor, self.eps**0.75 * x.size)
        if (is_turned := x.is_repeat & ~is_still & ~is_weighed & is_finite).any():
            self.fail(is_turned, x.if_turned)
        # Vectors without cotangents say nothing, and may matter to a second derivative.
        is_merged = (x.is_repeat | (x.is_close & is_still & (x.size > 0))) & ~is_weighed
        return is_merged | is_sloped, np.where(is_sloped, x.slope, 0)


def _gaps(x: Array) -> Array:
    return x[..., None, :] - x[..., :, None]


def _sums(x: Array) -> Array:
    return x[..., None, :] + x[..., :, None]


def _adjoint(x: Array) -> Array:
    return x.conj().swapaxes(-2, -1)


def _diagonal(x: Array) -> Array:
    return x.diagonal(0, -2, -1)


def _wide(x: Array) -> Array:
    return x.astype(np.result_type(x, np.float64))


def _lengths(columns: Array) -> Array:
    return np.linalg.norm(_wide(columns), axis=-2)


def _norm(x: Array) -> Array:
    return np.linalg.norm(x.reshape(len(x), -1), axis=-1)


def _is_axis(columns: Array) -> Array:
    return np.count_nonzero(columns, axis=-2) == 1


def _padded(x: Array, *sides: int) -> Array:
    """The cotangent of a truncated result, with zeros for what was cut off."""
    widths = [(0, max(side - size, 0)) for side, size in zip(sides, x.shape[-len(sides) :])]
    return np.pad(x, [(0, 0)] * (x.ndim - len(sides)) + widths)


def _hermitian_pairs(loss: _Loss, inner: Array, sizes: Array, is_axis: Array) -> _Terms:
    """`inner` is the vectors' cotangent in their own basis."""
    hint, both = np.zeros(inner.shape), (inner + _adjoint(inner)) / 2
    weights, rounding = _diagonal(both).real, loss.eps**0.75 * _sums(sizes)
    is_mixed = np.abs(both) > loss.eps**0.5 * _sums(sizes)
    if loss.of_core is not None and _is_used_as_vector(loss, loss.of_core, is_mixed):
        of_values = _diagonal(loss.of_core).real + (0 if loss.of_values is None else loss.of_values)
        loss = replace(loss, of_values=of_values, of_core=None)
    if loss.of_values is not None:
        # Where this diagonal is even, the values' cotangents cannot tell a function of the matrix from a projector.
        is_even = ((np.abs(_gaps(weights)) <= rounding) | ~loss.is_close(np.abs(_gaps(loss.values)))).all(-1)
        hint[is_mixed & is_even[:, None, :] & is_even[:, :, None]] = np.inf
    if loss.of_core is not None:
        inner = inner - _gaps(loss.values) * loss.of_core
    terms = loss.between((inner - _adjoint(inner)) / 2, sizes, is_axis, hint, _AS_MATRIX)
    if loss.of_values is None:
        return terms
    slope = _slopes(loss.of_values, weights, terms.gap, rounding)
    # Two values whose weights are rounding say nothing of their slope. The heaviest value that is close to them does.
    heaviest = np.where(terms.is_close, np.abs(weights)[:, None, :], -1).argmax(-1)
    borrowed = _sums(np.take_along_axis(slope, heaviest[..., None], -1)[..., 0]) / 2
    slope = np.where(_sums(weights**2) > rounding**2, slope, borrowed)
    # A sum over the values, such as a trace that normalizes them, adds a constant. It takes three values to tell.
    group = terms.is_close & (terms.is_close.sum(-1, keepdims=True) > 2)
    width = np.where(group, terms.gap, 0).max(-1)
    shifted = loss.of_values - _intercepts(loss.of_values, weights, group)
    slope = np.where(np.isnan(slope), _slopes(shifted, weights, _sums(width) / 2, rounding), slope)
    is_smooth = terms.turn <= rounding + _DRIFT * np.abs(slope * both) * terms.gap
    # Along the coordinate axes, a loss may well agree by design and not because it is one function.
    is_telling = np.isfinite(hint) & ~(is_axis[:, None, :] & is_axis[:, :, None])
    terms.slope = np.where(is_smooth & is_telling & ~np.eye(len(both[0]), dtype=bool), slope, np.nan)
    terms.by_slope = terms.slope * both
    return terms


def _is_used_as_vector(loss: _Loss, of_core: Array, is_mixed: Array) -> bool:
    """Whether the loss took the core's diagonal, and so tells close values apart but not how their vectors mix."""
    if np.count_nonzero(of_core) > np.count_nonzero(heights := _diagonal(of_core)):
        return False
    is_uneven = np.abs(_gaps(heights)) > loss.eps**0.5 * _sums(np.abs(heights))
    return bool((is_mixed & is_uneven & loss.is_close(np.abs(_gaps(loss.values)))).any())


def _slopes(heights: Array, weights: Array, gap: Array, rounding: Array) -> Array:
    """For each pair, the ratio of heights to weights, or NaN if its two values disagree on that."""
    squares, crossed = _sums(weights**2), heights[:, None, :] * weights[:, :, None]
    slope = _sums(heights * weights) / squares
    allowed = np.abs(slope) * (rounding * np.sqrt(squares) + _DRIFT * np.abs(slope) * gap * squares)
    return np.where((np.abs(crossed - _adjoint(crossed)) <= allowed) & (squares > rounding**2), slope, np.nan)


def _intercepts(heights: Array, weights: Array, group: Array) -> Array:
    """For each value, of the line that fits those in its row of `group`."""
    x, y, xx, xy = (
        (group * each[:, None, :]).sum(-1) / group.sum(-1) for each in (weights, heights, weights**2, weights * heights)
    )
    return y - x * (xy - x * y) / (xx - x * x)


def _of_eigh(loss: _Loss, vectors: Array, of_vectors: Array) -> list[Array]:
    inner = _wide(_adjoint(vectors) @ of_vectors)
    return loss.merged(_hermitian_pairs(loss, inner, _lengths(of_vectors), _is_axis(vectors)))


def _of_eig(loss: _Loss, vectors: Array, of_vectors: Array) -> list[Array]:
    stretch = (vectors.conj() * of_vectors).sum(-2, keepdims=True).real
    turn = _wide(_adjoint(vectors) @ (of_vectors - vectors * stretch))
    # What comes by way of the vectors' inverse has cancelled already, so the values must give its size.
    sizes = _lengths(of_vectors) + (0 if loss.of_values is None else np.abs(loss.of_values * loss.values))
    hint = np.zeros(turn.shape)
    if loss.of_values is not None:  # and it leaves no trace of a function of the matrix
        hint[(_gaps(loss.values) == 0) & (_sums(np.abs(loss.of_values)) > 0)] = np.inf
    return loss.merged(loss.between(turn, sizes, _is_axis(vectors), hint, ""))


def _of_svd(loss: _Loss, rank: int, u: Array, v: Array, of_u: Array | None, of_v: Array | None) -> list[Array]:
    k = loss.values.shape[-1]
    has_both, has_long = of_u is not None and of_v is not None, of_u is not None
    of_u, of_v = (np.zeros_like(x) if of_x is None else _padded(of_x, k) for x, of_x in ((u, of_u), (v, of_v)))
    inner_u, inner_v = _adjoint(u[..., :k]) @ of_u[..., :k], _adjoint(v) @ of_v
    outside = of_u[..., :k] - u[..., :rank] @ inner_u[:, :rank]
    outside -= u[..., k:] @ (_adjoint(of_u[..., k:]) @ u[..., :k])
    long_sizes = _lengths(of_u[..., :k]) + np.linalg.norm(_wide(of_u[..., k:]), axis=(-2, -1))[:, None]
    sizes, values = long_sizes + _lengths(of_v), loss.values

    together = _hermitian_pairs(loss, _wide(inner_u + inner_v), sizes, _is_axis(u[..., :k]) & _is_axis(v))
    weights = np.zeros(values.shape) if loss.of_values is None else np.abs(loss.of_values)
    weights += 0 if loss.of_core is None else _lengths(loss.of_core)
    is_kept, opposed = np.arange(k) < rank, _wide(inner_u - inner_v)
    together.hint[:, ~_sums(is_kept)] = 0
    together.slope, together.by_slope = (
        np.where(is_kept & is_kept[:, None], x, np.nan) for x in (together.slope, together.by_slope)
    )
    exists = has_both & _sums(is_kept) & (np.iscomplexobj(u) | ~np.eye(k, dtype=bool))
    apart = loss.near_zero(_sums(values), (opposed - _adjoint(opposed)) / 2, _sums(sizes), _sums(weights), exists)
    has_room = u.shape[-2] > rank
    gap, turn, size, weight = (x[:, None, :] for x in (values, _lengths(outside) * has_room, long_sizes, weights))
    return loss.merged(together, apart, loss.near_zero(gap, turn, size, weight, has_long & has_room & is_kept))


def _turns_with_phase(values: Array, vectors: Sequence[Array], cotangents: Sequence[Any], k: int, eps: float) -> Array:
    """For each matrix, whether the loss changes with the phase of one of its first `k` vectors."""
    pairs = [(x[..., :k], of_x[..., :k]) for x, of_x in zip(vectors, cotangents) if of_x is not None]
    turns, sizes = sum((x.conj() * of_x).sum(-2) for x, of_x in pairs), sum(_lengths(of_x) for _, of_x in pairs)
    # A cotangent that has cancelled is rounding throughout, and has no size of its own to be judged by.
    floor = np.clip(np.abs(values).max(-1, keepdims=True), 1, 30)
    return (np.abs(np.imag(turns)) > eps**0.5 * (sizes + floor)).any(-1)


def _has_close(values: Array, share: float, tiny: float, is_svd: bool) -> Array:
    """For each matrix, whether any gap is small. Real values are in order, so a long batch needs only a few passes."""
    if np.iscomplexobj(values):
        near = np.maximum(np.abs(values).max(-1) * share, tiny)
        return (np.abs(_gaps(values)) <= near[:, None, None]).sum((-2, -1)) > values.shape[-1]
    rows = np.ascontiguousarray(values.T)
    near = np.maximum(np.abs(rows).max(0) * share, tiny)
    return (np.abs(rows[1:] - rows[:-1]) <= near).any(0) | (is_svd & (rows[-1] <= near))


def merged_pairs(
    results: Sequence[Array],
    values: Array,
    *arrays: Array,
    kind: str,
    given: Any,
    rank: int,
    is_loss: bool,
    is_last: bool,
    name: str,
) -> None:
    if not values.size:
        return
    batch, k, is_svd = values.shape[:-1], values.shape[-1], kind.startswith("svd")
    eps, tiny = float(np.finfo(values.dtype).eps), float(np.finfo(values.dtype).tiny) * 4
    values, *rest = (x.reshape(values.size // k, *x.shape[len(batch) :]) for x in (values, *arrays))
    count = len(rest) - sum(given)
    vectors, remaining = rest[:count], iter(rest[count:])
    of_values, of_core, *of_vectors = [next(remaining) if is_given else None for is_given in given]
    uses_vectors = any(x is not None for x in of_vectors)
    if uses_vectors and is_loss and np.iscomplexobj(vectors[0]):
        is_turned = _turns_with_phase(values, vectors, of_vectors, rank, eps)
        if is_turned.any():
            raise p.failure(name, batch, int(is_turned.argmax()), _PHASE)
    for result, default in zip(results, (np.eye(k, dtype=bool), 0, 0, 0)):
        result[...] = default
    if not (places := np.flatnonzero(_has_close(values, p.CLOSE_ROUNDINGS * eps, tiny, is_svd))).size:
        return

    values = _wide(values[places])
    # The derivative of a truncated SVD divides by squares.
    tie = np.maximum(np.abs(values).max(-1) * (tiny**0.5 if kind == "svd_leading" else 0), tiny)[:, None, None]
    may_matter = not is_last or bool(_is_axis(vectors[0][places]).any())
    is_all_zero = may_matter and not any(x.any() for x in rest[count:])
    of_values, of_core = (
        x if x is None else _wide(_padded(x[places], *[k] * (x.ndim - 1))) for x in (of_values, of_core)
    )
    loss = _Loss(name, batch, places, eps, tie, values, of_values, of_core, is_all_zero)
    sides: list[Any] = [x if x is None else x[places] for x in (*vectors, *of_vectors)]
    if not uses_vectors:
        merged = [loss.is_close(x) for x in (np.abs(_gaps(values)), _sums(values), values[:, None, :])]
        merged = merged[: len(results) - 1]
    else:
        merged = _of_svd(loss, rank, *sides) if is_svd else (_of_eig if kind == "eig" else _of_eigh)(loss, *sides)
    for result, part in zip(results, merged):
        result[np.unravel_index(places, batch) if batch else None] = part


def without_slopes(results: Sequence[Array], slopes: Array, *, name: str) -> None:
    if (has_any := slopes.any((-2, -1))).any():
        raise p.failure(name, has_any.shape, int(has_any.argmax()), _VECTOR_OF_VALUES + _AS_MATRIX)
    results[0][...] = 0
