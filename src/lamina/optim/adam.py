"""Adam, and its variant with decoupled weight decay."""

from __future__ import annotations

from typing import Any

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.functions.creation import tensor, zeros_like
from lamina.optim.optimizer import BuiltinOptimizer, Group, Params
from lamina.transforms.fused import fused


@fused
def _adam(
    parameter: Tensor,
    grad: Tensor,
    mean: Tensor,
    square: Tensor,
    peak: Tensor | None,
    step_size: float,
    root_correction: float,
    beta1: float,
    one_minus_beta1: float,
    beta2: float,
    one_minus_beta2: float,
    eps: float,
    penalty: float | None,
    shrinkage: float | None,
    maximize: bool,
) -> tuple[Tensor, ...]:
    """Each `1 - beta` is an operand because float32 would round `beta` too early."""
    if maximize:
        grad = -grad
    if penalty is not None:
        grad = grad + parameter * penalty
    if shrinkage is not None:
        parameter = parameter * shrinkage
    mean = mean * beta1 + grad * one_minus_beta1
    square = square * beta2 + grad * one_minus_beta2 * grad
    largest = square if peak is None else p.maximum(peak, square)
    parameter = parameter - mean * step_size / (p.sqrt(largest) * root_correction + eps)
    return (parameter, mean, square) if peak is None else (parameter, mean, square, largest)


class Adam(BuiltinOptimizer):
    """Steps scaled by running moments of the gradient. At step `t`, with `g = grad + weight_decay * parameter`:

        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g ** 2
        parameter -= lr * m / (1 - beta1 ** t) / (sqrt(v / (1 - beta2 ** t)) + eps)

    `amsgrad` divides by the largest `v` so far. Each parameter's update is one kernel, whatever `foreach`, `capturable`
    and `fused` say. A parameter's "step" is an `int` in `state`, and a float32 tensor in `state_dict()`.
    """

    _NON_NEGATIVE = ("lr", "eps", "weight_decay")

    def __init__(
        self,
        params: Params,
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

    def _check_options(self, group: Group) -> None:
        super()._check_options(group)
        if len(group["betas"]) != 2 or not all(0 <= beta < 1 for beta in group["betas"]):
            raise ValueError(f"{type(self).__name__}: invalid betas {group['betas']}; expected two numbers in [0, 1)")

    def _update(self, group: Group) -> None:
        lr, decay, (beta1, beta2) = group["lr"], float(group["weight_decay"]), map(float, group["betas"])
        penalty = decay if decay and not group["decoupled_weight_decay"] else None
        shrinkage = 1 - lr * decay if decay and group["decoupled_weight_decay"] else None
        options = beta1, 1 - beta1, beta2, 1 - beta2, float(group["eps"]), penalty, shrinkage, group["maximize"]
        amsgrad = group["amsgrad"]
        for parameter in group["params"]:
            if (grad := parameter.grad) is None:
                continue
            state = self.state[parameter]
            if "exp_avg" not in state:
                state.update(step=0, exp_avg=zeros_like(parameter), exp_avg_sq=zeros_like(parameter))
            written = [parameter, state["exp_avg"], state["exp_avg_sq"]]
            if amsgrad:
                if "max_exp_avg_sq" not in state:
                    state["max_exp_avg_sq"] = zeros_like(parameter)
                written.append(state["max_exp_avg_sq"])
            if grad._spec.dtype.is_complex:  # the two parts are optimized as separate numbers
                grad, *written = map(p.view_as_real, (grad, *written))
            step = state["step"] = state["step"] + 1
            corrections = lr / (1 - beta1**step), (1 - beta2**step) ** -0.5
            peak = written[3] if amsgrad else None
            _adam(written[0], grad, written[1], written[2], peak, *corrections, *options, out=written)

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        for key, state in saved["state"].items():
            if isinstance(state, dict) and "step" in state:
                saved["state"][key] = state | {"step": tensor(float(state["step"]), dtype=dtypes.float32)}
        return saved

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for of_parameter in self.state.values():
            if isinstance(of_parameter, dict) and "step" in of_parameter:
                of_parameter["step"] = int(of_parameter["step"])


class AdamW(Adam):
    """`Adam` whose weight decay stays out of the moments: each step first scales by `1 - lr * weight_decay`."""

    def __init__(
        self,
        params: Params,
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
