"""Adafactor, whose state for a matrix is one row and one column."""

from __future__ import annotations

from typing import Any

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.elementwise.arithmetic import clamp, lerp
from lamina.optim.builtin import BuiltinOptimizer, Cohort, Keys, require_option
from lamina.optim.optimizer import Group, ParamsT
from lamina.transforms.staging.fused import fused


def _root_mean_square(x: Tensor) -> Tensor:
    return p.sqrt((x * x).mean())


@fused
def _adafactor(
    parameter: Tensor,
    rows: Tensor,
    columns: Tensor | None,
    grad: Tensor,
    rate: float,
    weight: float,
    shrinkage: float,
    eps1: float,
    eps2: float,
    d: float,
) -> tuple[Tensor, ...]:
    """Without `columns`, `rows` is the whole second moment."""
    square = grad * grad
    if columns is None:
        variance = rows = lerp(rows, square, weight)
    else:
        rows = lerp(rows, square.mean(-1, keepdim=True), weight)
        columns = lerp(columns, square.mean(-2, keepdim=True), weight)
        variance = rows * columns / clamp(rows.mean(-2, keepdim=True), eps1)
    move = grad * p.rsqrt(clamp(variance, eps1 * eps1))
    size = clamp(_root_mean_square(parameter), eps2) * rate / clamp(_root_mean_square(move) / d, 1.0)
    parameter = parameter * shrinkage - move * size
    return (parameter, rows) if columns is None else (parameter, rows, columns)


class Adafactor(BuiltinOptimizer):
    """Steps relative to the parameter's own size. At step `t`, the second moment `v` moves `t ** beta2_decay` of the
    way to `grad ** 2`; for the last two dimensions, it is kept as a product of means over each. Then:

        u = grad / max(sqrt(v), eps[0])
        parameter -= min(lr, 1 / sqrt(t)) * max(rms(parameter), eps[1]) * u / max(1, rms(u) / d)

    `eps[0]` defaults to the dtype's. Weight decay scales by `1 - lr * weight_decay`.
    """

    _NON_NEGATIVE = ("lr", "weight_decay")
    _update = _adafactor

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        require_option(self, beta2_decay <= 0, "beta2_decay", beta2_decay, "at most 0")
        require_option(self, (eps[0] or 0) >= 0 and eps[1] >= 0, "eps", eps, "at least 0")
        require_option(self, d >= 1, "d", d, "at least 1")
        defaults: Group = {"lr": lr, "beta2_decay": beta2_decay, "eps": eps, "d": d, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"foreach": foreach, "maximize": maximize})

    def _keys(self, group: Group) -> Keys:
        return ()

    def _written(self, number: int, parameter: Tensor, keys: Keys) -> list[Any]:
        keys = ("row_var", "col_var") if parameter.ndim > 1 else ("variance", None)
        return super()._written(number, parameter, keys)

    def _new_buffer(self, key: str, parameter: Tensor, group: Group) -> Tensor:
        shape = parameter.shape
        shapes = {"row_var": (*shape[:-1], 1), "col_var": (*shape[:-2], 1, *shape[-1:]), "variance": shape}
        return parameter.new_zeros(shapes[key])

    def _options(self, group: Group, cohort: Cohort) -> tuple[Any, ...]:
        if cohort.dtype.is_complex:
            raise RuntimeError("Adafactor: complex parameters are not supported")
        lr, sign, step, (eps1, eps2) = float(group["lr"]), -1 if group["maximize"] else 1, cohort.step, group["eps"]
        rates = sign * min(lr, step**-0.5), step ** group["beta2_decay"], 1 - lr * group["weight_decay"]
        return *rates, *map(float, (dtypes.finfo(cohort.dtype).eps if eps1 is None else eps1, eps2, group["d"]))
