"""A search along a line for a step that meets the strong Wolfe conditions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from lamina.core.tensor import Tensor


class Point(NamedTuple):
    """The loss after a step of `t`, its slope along the line, and its whole gradient."""

    t: float
    loss: float
    slope: float
    grad: Tensor


def strong_wolfe(
    evaluate: Callable[[float], Point],
    start: Point,
    t: float,
    budget: int,
    resolution: float,
    decrease: float = 1e-4,
    flatness: float = 0.9,
) -> Point:
    """A point where the loss has fallen enough and the slope is flat enough, or else the lowest one at hand.

    After trying `t` it evaluates at most `budget` more, and it does not tell apart steps closer than `resolution`.
    `decrease` and `flatness` are the shares of the first slope that the two conditions ask for.
    """

    def is_too_high(point: Point) -> bool:
        return point.loss > start.loss + decrease * point.t * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -flatness * start.slope

    # Go further and further, until a good step must lie between the last two.
    before, point = start, evaluate(t)
    for spent in range(budget):
        if is_too_high(point) or (spent > 1 and point.loss >= before.loss):
            break
        if is_flat(point):
            return point
        if point.slope >= 0:
            break
        further = cubic_minimum(before, point, point.t + 0.01 * (point.t - before.t), 10 * point.t)
        before, point = point, evaluate(further)
    else:
        return _by_loss(start, point)[0]

    low, high = _by_loss(before, point)
    was_near_end = False
    for _ in range(spent, budget):
        left, right = sorted((low.t, high.t))
        if right - left < resolution:
            break
        t, margin = cubic_minimum(low, high, left, right), 0.1 * (right - left)
        is_near_end = min(right - t, t - left) < margin
        if is_near_end and (was_near_end or not left < t < right):  # the interval would hardly shrink
            t, is_near_end = right - margin if right - t < t - left else left + margin, False
        was_near_end, point = is_near_end, evaluate(t)
        if is_too_high(point) or point.loss >= low.loss:
            low, high = _by_loss(low, point)
        elif is_flat(point):
            return point
        else:
            low, high = point, low if point.slope * (high.t - low.t) >= 0 else high
    return low


def _by_loss(a: Point, b: Point) -> tuple[Point, Point]:
    return (a, b) if a.loss <= b.loss else (b, a)


def cubic_minimum(a: Point, b: Point, left: float, right: float) -> float:
    """Where, between `left` and `right`, the cubic with the losses and slopes of two points is least."""
    a, b = (a, b) if a.t <= b.t else (b, a)
    bend = a.slope + b.slope - 3 * (b.loss - a.loss) / (b.t - a.t) if a.t < b.t else math.nan
    discriminant = bend * bend - a.slope * b.slope
    if not 0 <= discriminant < math.inf:
        return (left + right) / 2
    root = math.sqrt(discriminant)
    if (divisor := b.slope - a.slope + 2 * root) == 0:  # a straight line
        return right if b.slope < 0 else left
    return min(max(b.t - (b.t - a.t) * (b.slope + root - bend) / divisor, left), right)
