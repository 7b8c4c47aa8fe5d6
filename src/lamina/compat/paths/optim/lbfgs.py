"""LBFGS's line search, in the form in which other minimizers import it from `torch.optim.lbfgs`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lamina.core.tensor import Tensor
from lamina.optim.line_search import Point, cubic_minimum, strong_wolfe


def _cubic_interpolate(x1: Any, f1: Any, g1: Any, x2: Any, f2: Any, g2: Any, bounds: Any = None) -> float:
    a, b = (Point(float(x), float(f), float(g), g) for x, f, g in ((x1, f1, g1), (x2, f2, g2)))
    return cubic_minimum(a, b, *map(float, bounds or sorted([a.t, b.t])))


def _strong_wolfe(
    obj_func: Callable[..., Any],
    x: Any,
    t: float,
    d: Tensor,
    f: Any,
    g: Tensor,
    gtd: Any,
    c1: float = 1e-4,
    c2: float = 0.9,
    tolerance_change: float = 1e-9,
    max_ls: int = 25,
) -> tuple[float, Tensor, float, int]:
    """The loss, gradient and length of a step along `d`, and how many times `obj_func(x, t, d)` was called."""
    calls = 0

    def evaluate(t: float) -> Point:
        nonlocal calls
        calls += 1
        loss, grad = obj_func(x, t, d)
        return Point(t, float(loss), float(grad.dot(d)), grad.clone())

    resolution = tolerance_change / (float(d.abs().max()) or 1)
    found = strong_wolfe(evaluate, Point(0, float(f), float(gtd), g), float(t), max_ls, resolution, c1, c2)
    return found.loss, found.grad, found.t, calls
