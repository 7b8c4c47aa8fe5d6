"""Stochastic gradient descent, plain and averaged."""

from __future__ import annotations

from typing import Any

from lamina.core.tensor import Tensor
from lamina.ops.elementwise.arithmetic import lerp
from lamina.optim.builtin import BuiltinOptimizer, Cohort, Keys, descent_gradient, rate_of
from lamina.optim.optimizer import Group, ParamsT
from lamina.transforms.staging.fused import fused


@fused
def _sgd(
    parameter: Tensor,
    velocity: Tensor | None,
    grad: Tensor,
    lr: float,
    weight_decay: float | None,
    momentum: float,
    grad_weight: float,
    nesterov: bool,
    maximize: bool,
) -> Any:
    grad = descent_gradient(parameter, grad, weight_decay, maximize)
    if velocity is None:
        return parameter - grad * lr
    velocity = velocity * momentum + grad * grad_weight
    return parameter - (grad + velocity * momentum if nesterov else velocity) * lr, velocity


class SGD(BuiltinOptimizer):
    """Gradient descent with momentum. With `g = grad + weight_decay * parameter`:

    velocity = momentum * velocity + (1 - dampening) * g        (just g on the first step)
    parameter -= lr * (g + momentum * velocity if nesterov else velocity)
    """

    _update = _sgd
    _SPLITS_COMPLEX = False

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        defaults |= {"nesterov": nesterov, "maximize": maximize}
        super().__init__(params, defaults | {"foreach": foreach, "differentiable": differentiable, "fused": fused})
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError(f"SGD: nesterov needs momentum and no dampening, got {momentum} and {dampening}")

    def _keys(self, group: Group) -> Keys:
        return ("momentum_buffer" if group["momentum"] else None,)

    def _counters(self, group: Group) -> dict[str, float]:
        return {}

    def _options(self, group: Group, cohort: Cohort) -> tuple[Any, ...]:
        # As floats, since a rate of 0 or 1 that stayed an integer would need a kernel of its own.
        decay, momentum, damped = float(group["weight_decay"]), float(group["momentum"]), 1.0 - group["dampening"]
        grad_weight = 1.0 if cohort.is_new else damped
        return rate_of(group), decay or None, momentum, grad_weight, group["nesterov"], group["maximize"]


@fused
def _asgd(
    parameter: Tensor,
    average: Tensor,
    grad: Tensor,
    eta: float,
    shrinkage: float,
    mu: float,
    penalty: float | None,
    maximize: bool,
) -> tuple[Tensor, Tensor]:
    parameter = parameter * shrinkage - descent_gradient(parameter, grad, penalty, maximize) * eta
    return parameter, lerp(average, parameter, mu)


class ASGD(BuiltinOptimizer):
    """Descent at a falling rate, which keeps the mean of the parameter's values since step `t0` in the state's "ax":

    parameter = parameter * (1 - lambd * eta) - eta * g
    eta = lr / (1 + lambd * lr * t) ** alpha
    """

    _update = _asgd

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        defaults: Group = {"lr": lr, "lambd": lambd, "alpha": alpha, "t0": t0, "weight_decay": weight_decay}
        defaults |= {"foreach": foreach, "maximize": maximize, "differentiable": differentiable}
        super().__init__(params, defaults | {"capturable": capturable})

    def _keys(self, group: Group) -> Keys:
        return ("ax",)

    def _counters(self, group: Group) -> dict[str, float]:
        return {"step": 0, "eta": float(group["lr"]), "mu": 1}

    def _options(self, group: Group, cohort: Cohort) -> tuple[Any, ...]:
        lr, lambd, step, (eta, mu) = float(group["lr"]), group["lambd"], cohort.step, cohort.cells
        rates = eta.value, 1 - lambd * eta.value, mu.value
        eta.value, mu.value = lr / (1 + lambd * lr * step) ** group["alpha"], 1 / max(1, step - group["t0"])
        return *rates, float(group["weight_decay"]) or None, group["maximize"]
