"""Limited-memory BFGS."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lamina.autodiff.grad_mode import in_grad_mode
from lamina.core import primitives as p
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import zeros_like
from lamina.ops.array.joining import cat
from lamina.optim.builtin import BuiltinOptimizer
from lamina.optim.line_search import Point, strong_wolfe
from lamina.optim.optimizer import Group, ParamsT
from lamina.transforms.staging.fused import fused


def _real(x: Tensor) -> Tensor:
    return p.view_as_real(x) if x.dtype.is_complex else x


def _largest(x: Tensor) -> float:
    return float(x.abs().amax())


class _Objective:
    """The loss as a function of one long vector of all the parameters. It counts its evaluations."""

    def __init__(self, parameters: list[Tensor], closure: Callable[[], Any]) -> None:
        self.parameters, self.closure, self.count = parameters, closure, 0

    def evaluate(self) -> tuple[Any, Tensor]:
        self.count += 1
        loss = in_grad_mode(True, self.closure)
        return loss, cat([_real(zeros_like(x) if x.grad is None else x.grad).reshape(-1) for x in self.parameters])

    def move(self, direction: Tensor, t: float) -> None:
        parts = list(map(_real, self.parameters))
        for x, piece in zip(parts, direction.split([x.numel() for x in parts])):
            x.add_(piece.view(x.shape), alpha=t)

    def search(self, direction: Tensor, start: Point, t: float, budget: int) -> Point:
        """Move as far along `direction` as a line search says."""
        origin = [x.clone() for x in self.parameters]

        def evaluate_at(t: float) -> Point:
            self.move(direction, t)
            loss, grad = self.evaluate()
            point = Point(t, float(loss), float(grad.dot(direction)), grad)
            for x, value in zip(self.parameters, origin):
                x.copy_(value)
            return point

        found = strong_wolfe(evaluate_at, start, t, budget, 1e-9 / _largest(direction))
        self.move(direction, found.t)
        return found


@fused
def _remove_curvature(q: Tensor, move: Tensor, change: Tensor, ro: Tensor) -> tuple[Tensor, Tensor]:
    share = (move * q).sum() * ro
    return q - change * share, share


@fused
def _restore_curvature(r: Tensor, move: Tensor, change: Tensor, ro: Tensor, share: Tensor) -> Tensor:
    return r + move * (share - (change * r).sum() * ro)


def _direction(state: dict[str, Any], grad: Tensor, history_size: int) -> Tensor:
    """Remember the last move and how it changed the gradient, and apply the history's inverse Hessian."""
    if state["n_iter"] == 1:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -grad
    move, change = state["d"] * state["t"], grad - state["prev_flat_grad"]
    if (curvature := change.dot(move)) > 1e-10:
        for key, value in (("old_stps", move), ("old_dirs", change), ("ro", 1 / curvature)):
            state[key] = [*state[key], value][-history_size:]
        state["H_diag"] = curvature / change.dot(change)
    history, direction, shares = list(zip(state["old_stps"], state["old_dirs"], state["ro"])), -grad, []
    for entry in reversed(history):
        direction, share = _remove_curvature(direction, *entry)
        shares.append(share)
    direction = direction * state["H_diag"]
    for entry in history:
        direction = _restore_curvature(direction, *entry, shares.pop())
    return direction


class LBFGS(BuiltinOptimizer):
    """A quasi-Newton method, which estimates curvature from the last `history_size` moves. It takes one group.

    Each `step` makes up to `max_iter` moves and about `max_eval` calls of its closure. It stops early once no element
    of the gradient is above `tolerance_grad`, or the move or the change in the loss is below `tolerance_change`. A move
    has the length `lr`, unless `line_search_fn` is "strong_wolfe".
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults: Group = {"lr": lr, "max_iter": max_iter}
        defaults |= {"max_eval": max_iter * 5 // 4 if max_eval is None else max_eval, "tolerance_grad": tolerance_grad}
        defaults |= {"tolerance_change": tolerance_change, "history_size": history_size}
        super().__init__(params, defaults | {"line_search_fn": line_search_fn})
        if len(self.param_groups) != 1:
            raise ValueError(f"LBFGS: expected one parameter group, got {len(self.param_groups)}")

    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """`closure` clears the gradients, computes the loss and its gradients, and returns it. So does this, once."""
        (group,) = self.param_groups
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: line_search_fn must be None or 'strong_wolfe', not {group['line_search_fn']!r}")
        state, objective = self.state[group["params"][0]], _Objective(group["params"], closure)
        state.update(func_evals=state.get("func_evals", 0), n_iter=state.get("n_iter", 0))
        try:
            return in_grad_mode(False, _minimize, objective, group, state)
        finally:
            state["func_evals"] += objective.count


def _minimize(objective: _Objective, group: Group, state: dict[str, Any]) -> Any:
    first_loss, grad = objective.evaluate()
    loss, tolerance = float(first_loss), group["tolerance_change"]
    for remaining in reversed(range(group["max_iter"])):
        if _largest(grad) <= group["tolerance_grad"]:
            break
        state["n_iter"] += 1
        direction, t = _direction(state, grad, group["history_size"]), float(group["lr"])
        if state["n_iter"] == 1:
            t /= max(1, float(grad.abs().sum()))
        state.update(d=direction, t=t, prev_flat_grad=grad, prev_loss=loss)
        if (slope := float(grad.dot(direction))) > -tolerance:
            break
        if group["line_search_fn"]:
            budget = group["max_eval"] - objective.count
            t, loss, _, grad = objective.search(direction, Point(0, loss, slope, grad), t, budget)
            state["t"] = t
        else:
            objective.move(direction, t)
            if remaining:  # after the last move, the next step's own closure gives the gradient
                loss, grad = objective.evaluate()
                loss = float(loss)
        is_stalled = abs(t) * _largest(direction) <= tolerance or abs(loss - state["prev_loss"]) < tolerance
        if is_stalled or objective.count >= group["max_eval"]:
            break
    return first_loss
