"""What Lamina's own optimizers share: each parameter's update is one fused op that writes in place."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lamina.autodiff.grad_mode import in_grad_mode, is_grad_enabled
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.device import resolve
from lamina.core.memory.storage import Storage
from lamina.core.recording.undo import current_journal
from lamina.core.spec import intern
from lamina.core.tensor import Tensor, make_tensor
from lamina.ops.array.creation import zeros_like
from lamina.optim.buffers import made_at_once
from lamina.optim.optimizer import Group, Optimizer, ParamsT
from lamina.transforms.staging.fused import Fused

_CELLS = {dtypes.float32: ctypes.c_float, dtypes.float64: ctypes.c_double}


class BuiltinOptimizer(Optimizer):
    """An optimizer that updates each group by itself. `foreach`, `fused` and `capturable` change nothing.

    Only the defaults are checked, so a group may have, say, a negative rate.
    """

    _NON_NEGATIVE: tuple[str, ...] = ("lr", "eps", "weight_decay", "momentum", "momentum_decay")

    def __init__(self, params: ParamsT, defaults: Group) -> None:
        if isinstance(lr := defaults.get("lr"), Tensor):
            require_option(self, lr.numel() == 1, "lr", lr, "a tensor of one element")
        for option in self._NON_NEGATIVE:
            require_option(self, defaults.get(option, 0) >= 0, option, defaults.get(option), "at least 0")
        if (betas := defaults.get("betas")) is not None:
            require_option(self, all(0 <= x < 1 for x in betas) and len(betas) > 1, "betas", betas, "two in [0, 1)")
        super().__init__(params, defaults)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters that have a gradient. `closure`, if given, runs first, and its result is returned."""
        loss = None if closure is None else in_grad_mode(True, closure)
        for group in self.param_groups:
            in_grad_mode(bool(group.get("differentiable")), self._step_group, group)
        return loss

    def _step_group(self, group: Group) -> None:
        raise NotImplementedError

    def _new_buffer(self, key: str, parameter: Tensor, group: Group) -> Tensor:
        return zeros_like(parameter)

    def _stepped(
        self, group: Group, keys: Sequence[str | None]
    ) -> Iterator[tuple[dict[str, Any], float, list[Any], Tensor]]:
        """Count a step for each parameter that has a gradient, and give its state, that count, what to write, and the
        gradient. What to write is the parameter and its buffer for each key, with None for a key that is None.
        """
        for parameter in group["params"]:
            if (grad := parameter.grad) is None:
                continue
            state, written = self.state[parameter], [parameter]
            count = host_number(state, "step", 0)
            count.value = step = count.value + 1
            for key in keys:
                if key is not None and key not in state:
                    with made_at_once(parameter):
                        state[key] = self._new_buffer(key, parameter, group)
                written.append(key and state[key])
            if grad._spec.dtype.is_complex:  # the two parts are optimized as separate numbers
                grad, written = p.view_as_real(grad), [x if x is None else p.view_as_real(x) for x in written]
            yield state, step, written, grad


def require_option(optimizer: Optimizer, condition: Any, option: str, value: Any, expected: str) -> None:
    if not condition:
        raise ValueError(f"{type(optimizer).__name__}: invalid {option} {value}; it must be {expected}")


def rate_of(group: Group) -> Any:
    """The learning rate as an operand. An integer would need a kernel of its own."""
    lr = group["lr"]
    if isinstance(lr, Tensor) and all(x.device is lr.device for x in group["params"]):
        return lr.reshape(())
    return float(lr)


def host_number(state: dict[str, Any], key: str, initial: float) -> Any:
    """A cell whose `value` reads and writes `state[key]`, which is a 0-d tensor, as in PyTorch.

    Its memory counts as shared, and so is never pending: counting launches no kernel and splits no compiled program.
    """
    held = state.get(key, initial)
    is_tensor = isinstance(held, Tensor)
    if not (is_tensor and held._storage.is_exposed and held._spec.dtype in _CELLS and not held.device.is_accelerator):
        is_wide = (held.dtype if is_tensor else dtypes.get_default_dtype()) is dtypes.float64
        memory = _CELLS[dtype := dtypes.float64 if is_wide else dtypes.float32](float(held))
        storage = Storage(ctypes.addressof(memory), dtype.itemsize, memory, is_exposed=True)
        held = state[key] = make_tensor(storage, 0, intern(dtype, resolve("cpu"), ()))
    cell = _CELLS[held._spec.dtype].from_address(held._storage.address + held._offset)
    if (journal := current_journal()) is not None:
        journal.note(_put_back, held._storage, cell, cell.value)
    return cell


def _put_back(memory: Storage, cell: Any, value: float) -> None:
    """The cell does not keep its memory alive."""
    cell.value = value


def apply_update(update: Fused, written: list[Any], *arguments: Any) -> None:
    """Overwrite those of `written` that are not None with `update(*written, *arguments)`."""
    out = [x for x in written if x is not None]
    if not is_grad_enabled():
        update(*written, *arguments, out=out if len(out) > 1 else out[0])
        return
    # With `differentiable`, backward needs the old values.
    results = update(*[x if x is None else x.clone() for x in written], *arguments)
    for x, result in zip(out, results if len(out) > 1 else [results]):
        x.copy_(result)


def descent_gradient(parameter: Tensor, grad: Tensor, penalty: float | None, maximize: bool) -> Tensor:
    """For a fused body: the gradient of what is minimized, with weight decay."""
    grad = -grad if maximize else grad
    return grad if penalty is None else grad + parameter * penalty
