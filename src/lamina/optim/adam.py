"""Adam and its variants."""

from __future__ import annotations

import math
from typing import Any

from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.optim.builtin import BuiltinOptimizer, Cohort, Keys, descent_gradient, rate_of
from lamina.optim.optimizer import Group, ParamsT
from lamina.transforms.staging.fused import fused


def _common(group: Group, lr: Any) -> tuple[Any, ...]:
    """`_adam`'s options from `beta1` on. Weight decay is a penalty in the gradient, or a factor on the parameter."""
    (beta1, beta2), decay = map(float, group["betas"]), float(group["weight_decay"])
    decays = (None, 1 - lr * decay) if decay and group["decoupled_weight_decay"] else (decay or None, None)
    return beta1, 1 - beta1, beta2, 1 - beta2, *decays, group["maximize"]


@fused
def _adam(
    parameter: Tensor,
    mean: Tensor,
    square: Tensor,
    peak: Tensor | None,
    grad: Tensor,
    mean_rate: float,
    grad_rate: float | None,
    root_scale: float,
    eps: float,
    beta1: float,
    one_minus_beta1: float,
    beta2: float,
    one_minus_beta2: float,
    penalty: float | None,
    shrinkage: float | None,
    maximize: bool,
) -> tuple[Tensor, ...]:
    """Each `1 - beta` is an operand because float32 would round `beta` too early."""
    grad = descent_gradient(parameter, grad, penalty, maximize)
    if shrinkage is not None:
        parameter = parameter * shrinkage
    mean = mean * beta1 + grad * one_minus_beta1
    square = square * beta2 + grad * one_minus_beta2 * grad
    largest = square if peak is None else p.maximum(peak, square)
    push = mean * mean_rate if grad_rate is None else mean * mean_rate + grad * grad_rate
    parameter = parameter - push / (p.sqrt(largest) * root_scale + eps)
    return (parameter, mean, square) if peak is None else (parameter, mean, square, largest)


class Adam(BuiltinOptimizer):
    """Steps scaled by running moments of the gradient. At step `t`, with `g = grad + weight_decay * parameter`:

        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g ** 2
        parameter -= lr * m / (1 - beta1 ** t) / (sqrt(v / (1 - beta2 ** t)) + eps)

    `amsgrad` divides by the largest `v` so far.
    """

    _update = _adam

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults: Group = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        defaults |= {"maximize": maximize, "foreach": foreach, "capturable": capturable}
        defaults |= {"differentiable": differentiable, "fused": fused, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, defaults)

    def _keys(self, group: Group) -> Keys:
        return "exp_avg", "exp_avg_sq", "max_exp_avg_sq" if group["amsgrad"] else None

    def _options(self, group: Group, cohort: Cohort) -> tuple[Any, ...]:
        lr, step, (beta1, beta2) = rate_of(group), cohort.step, map(float, group["betas"])
        return lr / (1 - beta1**step), None, (1 - beta2**step) ** -0.5, float(group["eps"]), *_common(group, lr)


class AdamW(Adam):
    """`Adam` whose weight decay stays out of the moments: each step first scales by `1 - lr * weight_decay`."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        flags: Group = {"maximize": maximize, "foreach": foreach, "capturable": capturable, "fused": fused}
        flags |= {"differentiable": differentiable, "decoupled_weight_decay": True}
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, **flags)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # the state may be an Adam's
            group["decoupled_weight_decay"] = True


class NAdam(BuiltinOptimizer):
    """`Adam` with Nesterov's look ahead. With `mu(t) = beta1 * (1 - 0.96 ** (t * momentum_decay) / 2)`, and `P(t)` the
    product of those up to `t`, the corrected first moment is

        mu(t + 1) * m / (1 - P(t + 1)) + (1 - mu(t)) * g / (1 - P(t))
    """

    _update = _adam

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults: Group = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        defaults |= {"momentum_decay": momentum_decay, "decoupled_weight_decay": decoupled_weight_decay}
        defaults |= {"maximize": maximize, "foreach": foreach, "capturable": capturable}
        super().__init__(params, defaults | {"differentiable": differentiable})

    def _keys(self, group: Group) -> Keys:
        return "exp_avg", "exp_avg_sq", None

    def _counters(self, group: Group) -> dict[str, float]:
        return {"step": 0, "mu_product": 1}

    def _options(self, group: Group, cohort: Cohort) -> tuple[Any, ...]:
        lr, step, (beta1, beta2), (product,) = rate_of(group), cohort.step, map(float, group["betas"]), cohort.cells
        mu, next_mu = (beta1 * (1 - 0.96 ** (t * group["momentum_decay"]) / 2) for t in (step, step + 1))
        product.value *= mu
        rates = lr * next_mu / (1 - product.value * next_mu), lr * (1 - mu) / (1 - product.value)
        return *rates, (1 - beta2**step) ** -0.5, float(group["eps"]), *_common(group, lr)


class RAdam(BuiltinOptimizer):
    """`Adam` that warms up by itself. While `v` averages over five steps or fewer, it descends by momentum alone. After
    that it scales Adam's step by a factor that rises to 1 as `v` grows more certain.
    """

    _update = _adam

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults: Group = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        defaults |= {"foreach": foreach, "capturable": capturable, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, defaults | {"differentiable": differentiable})

    def _keys(self, group: Group) -> Keys:
        return "exp_avg", "exp_avg_sq", None

    def _options(self, group: Group, cohort: Cohort) -> tuple[Any, ...]:
        lr, step, (beta1, beta2) = rate_of(group), cohort.step, map(float, group["betas"])
        limit = 2 / (1 - beta2) - 1
        span = limit - 2 * step * beta2**step / (1 - beta2**step)
        factor, root_scale, eps = 1.0, 0.0, 1.0  # a divisor of 1, so that the warm-up needs no program of its own
        if span > 5:
            certainty = (span - 4) * (span - 2) * limit / ((limit - 4) * (limit - 2) * span)
            factor, root_scale, eps = math.sqrt(certainty * (1 - beta2**step)), 1.0, float(group["eps"])
        return lr * (factor / (1 - beta1**step)), None, root_scale, eps, *_common(group, lr)


@fused
def _adamax(
    parameter: Tensor,
    mean: Tensor,
    peak: Tensor,
    grad: Tensor,
    rate: float,
    beta1: float,
    one_minus_beta1: float,
    beta2: float,
    eps: float,
    penalty: float | None,
    maximize: bool,
) -> tuple[Tensor, ...]:
    grad = descent_gradient(parameter, grad, penalty, maximize)
    mean = mean * beta1 + grad * one_minus_beta1
    peak = p.maximum(peak * beta2, p.abs(grad) + eps)
    return parameter - mean * rate / peak, mean, peak


class Adamax(BuiltinOptimizer):
    """`Adam` with a fading maximum for the second moment:

    u = max(beta2 * u, abs(g) + eps)
    parameter -= lr * m / (1 - beta1 ** t) / u
    """

    _update = _adamax

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults: Group = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "foreach": foreach}
        defaults |= {"maximize": maximize, "differentiable": differentiable, "capturable": capturable}
        super().__init__(params, defaults)

    def _keys(self, group: Group) -> Keys:
        return "exp_avg", "exp_inf"

    def _options(self, group: Group, cohort: Cohort) -> tuple[Any, ...]:
        (beta1, beta2), eps, decay = map(float, group["betas"]), float(group["eps"]), float(group["weight_decay"])
        return rate_of(group) / (1 - beta1**cohort.step), beta1, 1 - beta1, beta2, eps, decay or None, group["maximize"]
