"""Optimizers that give each element a step size of its own, and keep no mean of the gradient to follow."""

from __future__ import annotations

from typing import Any

from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import full_like
from lamina.ops.elementwise.arithmetic import clamp
from lamina.optim.builtin import BuiltinOptimizer, Cohort, Keys, descent_gradient, host_number, rate_of, require_option
from lamina.optim.optimizer import Group, ParamsT
from lamina.transforms.staging.fused import fused


def _each_part(parameter: Tensor, value: float) -> Tensor:
    return full_like(parameter, complex(value, value) if parameter.dtype.is_complex else value)


@fused
def _adagrad(
    parameter: Tensor, total: Tensor, grad: Tensor, rate: float, eps: float, penalty: float | None, maximize: bool
) -> tuple[Tensor, Tensor]:
    grad = descent_gradient(parameter, grad, penalty, maximize)
    total = total + grad * grad
    return parameter - grad * rate / (p.sqrt(total) + eps), total


class Adagrad(BuiltinOptimizer):
    """Steps scaled by all the gradients so far. At step `t`, with `g = grad + weight_decay * parameter`:

    sum += g ** 2
    parameter -= lr / (1 + (t - 1) * lr_decay) * g / (sqrt(sum) + eps)
    """

    _NON_NEGATIVE = ("lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps")
    _update = _adagrad

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        defaults: Group = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay}
        defaults |= {"initial_accumulator_value": initial_accumulator_value, "foreach": foreach, "maximize": maximize}
        super().__init__(params, defaults | {"differentiable": differentiable, "fused": fused})
        for group in self.param_groups:  # PyTorch's Adagrad has its state from the start
            for parameter in group["params"]:
                host_number(self.state[parameter], "step", 0)
                self.state[parameter]["sum"] = self._new_buffer("sum", parameter, group)

    def _new_buffer(self, key: str, parameter: Tensor, group: Group) -> Tensor:
        return _each_part(parameter, self.defaults["initial_accumulator_value"])

    def _keys(self, group: Group) -> Keys:
        return ("sum",)

    def _options(self, group: Group, cohort: Cohort) -> tuple[Any, ...]:
        rate = rate_of(group) / (1 + (cohort.step - 1) * group["lr_decay"])
        return rate, float(group["eps"]), float(group["weight_decay"]) or None, group["maximize"]


@fused
def _adadelta(
    parameter: Tensor,
    square: Tensor,
    moves: Tensor,
    grad: Tensor,
    lr: float,
    rho: float,
    one_minus_rho: float,
    eps: float,
    penalty: float | None,
    maximize: bool,
) -> tuple[Tensor, ...]:
    grad = descent_gradient(parameter, grad, penalty, maximize)
    square = square * rho + grad * one_minus_rho * grad
    move = p.sqrt(moves + eps) / p.sqrt(square + eps) * grad
    return parameter - move * lr, square, moves * rho + move * one_minus_rho * move


class Adadelta(BuiltinOptimizer):
    """Steps in the units of the earlier steps. With `g = grad + weight_decay * parameter`:

    v = rho * v + (1 - rho) * g ** 2
    move = sqrt(u + eps) / sqrt(v + eps) * g
    u = rho * u + (1 - rho) * move ** 2
    parameter -= lr * move
    """

    _update = _adadelta

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        require_option(self, 0 <= rho <= 1, "rho", rho, "in [0, 1]")
        defaults: Group = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay, "maximize": maximize}
        defaults |= {"capturable": capturable, "foreach": foreach, "differentiable": differentiable}
        super().__init__(params, defaults)

    def _keys(self, group: Group) -> Keys:
        return "square_avg", "acc_delta"

    def _options(self, group: Group, cohort: Cohort) -> tuple[Any, ...]:
        rho, eps, penalty = float(group["rho"]), float(group["eps"]), float(group["weight_decay"]) or None
        return rate_of(group), rho, 1 - rho, eps, penalty, group["maximize"]


@fused
def _rmsprop(
    parameter: Tensor,
    square: Tensor,
    velocity: Tensor | None,
    mean: Tensor | None,
    grad: Tensor,
    lr: float,
    momentum: float,
    alpha: float,
    one_minus_alpha: float,
    eps: float,
    penalty: float | None,
    maximize: bool,
) -> tuple[Tensor, ...]:
    grad = descent_gradient(parameter, grad, penalty, maximize)
    variance = square = square * alpha + grad * one_minus_alpha * grad
    if mean is not None:
        mean = mean + (grad - mean) * one_minus_alpha
        variance = square - mean * mean
    move = grad / (p.sqrt(variance) + eps)
    if velocity is not None:
        move = velocity = velocity * momentum + move
    return tuple(x for x in (parameter - move * lr, square, velocity, mean) if x is not None)


class RMSprop(BuiltinOptimizer):
    """Steps scaled by the recent size of the gradient. With `g = grad + weight_decay * parameter`:

        v = alpha * v + (1 - alpha) * g ** 2
        velocity = momentum * velocity + g / (sqrt(v) + eps)
        parameter -= lr * velocity

    `centered` divides by the recent deviation of `g` instead.
    """

    _NON_NEGATIVE = ("lr", "eps", "momentum", "weight_decay", "alpha")
    _update = _rmsprop

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        defaults: Group = {"lr": lr, "momentum": momentum, "alpha": alpha, "eps": eps, "centered": centered}
        defaults |= {"weight_decay": weight_decay, "capturable": capturable, "foreach": foreach, "maximize": maximize}
        super().__init__(params, defaults | {"differentiable": differentiable})

    def _keys(self, group: Group) -> Keys:
        return (
            "square_avg",
            "momentum_buffer" if group["momentum"] > 0 else None,
            "grad_avg" if group["centered"] else None,
        )

    def _options(self, group: Group, cohort: Cohort) -> tuple[Any, ...]:
        momentum, alpha, eps, decay = (float(group[x]) for x in ("momentum", "alpha", "eps", "weight_decay"))
        return rate_of(group), momentum, alpha, 1 - alpha, eps, decay or None, group["maximize"]


@fused
def _rprop(
    parameter: Tensor,
    previous: Tensor,
    size: Tensor,
    grad: Tensor,
    shrinkage: float,
    growth: float,
    smallest: float,
    largest: float,
    maximize: bool,
) -> tuple[Tensor, ...]:
    grad = descent_gradient(parameter, grad, None, maximize)
    agreement = grad * previous
    size = clamp(
        p.where(agreement > 0, size * growth, p.where(agreement < 0, size * shrinkage, size)), smallest, largest
    )
    grad = p.where(agreement < 0, 0, grad)
    return parameter - p.sign(grad) * size, grad, size


class Rprop(BuiltinOptimizer):
    """Steps by the gradient's sign alone. A step starts as `lr`, and stays within `step_sizes`. It is multiplied by
    `etas[1]` while the sign holds; where that flips, it is multiplied by `etas[0]` and skipped once.
    """

    _update = _rprop

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        require_option(self, 0 < etas[0] < 1 < etas[1], "etas", etas, "one in (0, 1), and one above 1")
        defaults: Group = {"lr": lr, "etas": etas, "step_sizes": step_sizes, "foreach": foreach, "maximize": maximize}
        super().__init__(params, defaults | {"differentiable": differentiable, "capturable": capturable})

    def _new_buffer(self, key: str, parameter: Tensor, group: Group) -> Tensor:
        return _each_part(parameter, float(group["lr"]) if key == "step_size" else 0)

    def _keys(self, group: Group) -> Keys:
        return "prev", "step_size"

    def _options(self, group: Group, cohort: Cohort) -> tuple[Any, ...]:
        return *map(float, (*group["etas"], *group["step_sizes"])), group["maximize"]
