"""Stochastic gradient descent."""

from __future__ import annotations

from typing import Any

from lamina.core.tensor import Tensor
from lamina.functions.creation import zeros_like
from lamina.optim.optimizer import BuiltinOptimizer, Group, Params
from lamina.transforms.fused import fused


@fused
def _sgd(
    parameter: Tensor,
    grad: Tensor,
    velocity: Tensor | None,
    lr: float,
    weight_decay: float | None,
    momentum: float,
    grad_weight: float,
    nesterov: bool,
    maximize: bool,
) -> Any:
    if maximize:
        grad = -grad
    if weight_decay is not None:
        grad = grad + parameter * weight_decay
    if velocity is None:
        return parameter - grad * lr
    velocity = velocity * momentum + grad * grad_weight
    return parameter - (grad + velocity * momentum if nesterov else velocity) * lr, velocity


class SGD(BuiltinOptimizer):
    """Gradient descent with momentum. With `g = grad + weight_decay * parameter`:

        velocity = momentum * velocity + (1 - dampening) * g        (just g on the first step)
        parameter -= lr * (g + momentum * velocity if nesterov else velocity)

    Each parameter's update is one kernel, whatever `foreach` and `fused` say.
    """

    _NON_NEGATIVE = ("lr", "momentum", "weight_decay")

    def __init__(
        self,
        params: Params,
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

    def _update(self, group: Group) -> None:
        # As floats, since a rate of 0 or 1 that stayed an integer would need a kernel of its own.
        momentum, damped = float(group["momentum"]), 1.0 - group["dampening"]
        rates = group["lr"] * 1.0, float(group["weight_decay"]) or None, momentum
        nesterov, maximize = group["nesterov"], group["maximize"]
        for parameter in group["params"]:
            if (grad := parameter.grad) is None:
                continue
            velocity, grad_weight, out = None, damped, parameter
            if momentum:
                state = self.state[parameter]
                if state.get("momentum_buffer") is None:
                    state["momentum_buffer"], grad_weight = zeros_like(parameter), 1.0
                velocity = state["momentum_buffer"]
                out = parameter, velocity
            _sgd(parameter, grad, velocity, *rates, grad_weight, nesterov, maximize, out=out)
