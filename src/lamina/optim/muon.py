"""Muon: momentum, made orthogonal."""

from __future__ import annotations

import math
from typing import Any

from lamina.core import dtypes
from lamina.core.recording.declarations import advances
from lamina.core.tensor import Tensor
from lamina.ops.elementwise.arithmetic import clamp, lerp
from lamina.optim.builtin import BuiltinOptimizer, rate_of, require_option
from lamina.optim.optimizer import Group, ParamsT
from lamina.transforms.staging.fused import fused

# The factor on the rate, from a matrix's numbers of rows and columns.
_ADJUSTMENTS = {
    "original": lambda rows, columns: math.sqrt(max(1, rows / columns)),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
}


@fused
def _muon(parameter: Tensor, direction: Tensor, rate: float, shrinkage: float) -> Tensor:
    return parameter * shrinkage - direction * rate


@fused
def _plus_product(beta: float, input: Tensor, alpha: float, left: Tensor, right: Tensor) -> Tensor:
    """The terms nearly cancel, so only their sum is rounded."""
    return input * beta + (left @ right) * alpha


def _orthogonalized(matrix: Tensor, coefficients: tuple[float, float, float], steps: int, eps: float) -> Tensor:
    """Newton-Schulz steps, in bfloat16. Each maps every singular value `s` to `a * s + b * s ** 3 + c * s ** 5`."""
    a, b, c = coefficients
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.t() if is_tall else matrix).to(dtypes.bfloat16)
    x = x / clamp(x.norm(), eps)
    for _ in range(steps):
        gram = x @ x.t()
        x = _plus_product(a, x, 1.0, _plus_product(b, gram, c, gram, gram), x)
    return x.t() if is_tall else x


class Muon(BuiltinOptimizer):
    """For matrices only: a step along the momentum, with its singular values all brought near 1.

    Weight decay scales by `1 - lr * weight_decay`. For `m` rows and `n` columns, `adjust_lr_fn` multiplies the rate by
    `sqrt(max(1, m / n))` ("original", the default) or by `0.2 * sqrt(max(m, n))` ("match_rms_adamw").
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        is_known = adjust_lr_fn is None or adjust_lr_fn in _ADJUSTMENTS
        require_option(self, is_known, "adjust_lr_fn", adjust_lr_fn, " or ".join(map(repr, _ADJUSTMENTS)))
        defaults: Group = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum, "nesterov": nesterov}
        defaults |= {"ns_coefficients": ns_coefficients, "eps": eps, "ns_steps": ns_steps, "adjust_lr_fn": adjust_lr_fn}
        super().__init__(params, defaults)
        for group in self.param_groups:
            for parameter in group["params"]:
                self._require_matrix(parameter)

    def _require_matrix(self, parameter: Tensor) -> None:
        require_option(self, parameter.ndim == 2, "parameter of shape", tuple(parameter.shape), "a matrix")

    @advances
    def _rates(self, number: int, shape: tuple[int, ...]) -> tuple[Any, Any]:
        group = self.param_groups[number]
        lr, adjustment = rate_of(group), _ADJUSTMENTS[group["adjust_lr_fn"] or "original"]
        return lr * adjustment(*shape), 1 - lr * group["weight_decay"]

    def _step_group(self, number: int) -> None:
        group = self.param_groups[number]
        momentum = float(group["momentum"])
        for parameter in group["params"]:
            if (grad := parameter.grad) is None:
                continue
            self._require_matrix(parameter)
            if grad.dtype.is_complex:
                raise RuntimeError("Muon: complex parameters are not supported")
            mean = self._written(number, parameter, ("momentum_buffer",))[1].lerp_(grad, 1 - momentum)
            direction = lerp(grad, mean, momentum) if group["nesterov"] else mean
            direction = _orthogonalized(direction, group["ns_coefficients"], group["ns_steps"], group["eps"])
            _muon(parameter, direction, *self._rates(number, grad.shape), out=parameter)
