"""What Lamina's own optimizers share: each parameter's update is one fused op that writes in place."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from itertools import chain, cycle, islice
from typing import Any, ClassVar, NamedTuple, TypeAlias

from lamina.autodiff.grad_mode import in_grad_mode, is_grad_enabled
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.device import resolve
from lamina.core.dispatch import as_operand
from lamina.core.memory.storage import Storage
from lamina.core.recording.blocks import as_one_step, takes_blocks
from lamina.core.recording.declarations import advances
from lamina.core.recording.tracing import tracing
from lamina.core.recording.undo import current_journal
from lamina.core.spec import intern
from lamina.core.tensor import Tensor, make_tensor
from lamina.ops.array.creation import zeros_like
from lamina.optim.buffers import made_at_once
from lamina.optim.optimizer import Group, Optimizer, ParamsT
from lamina.transforms.staging.fused import Fused

_CELLS = {dtypes.float32: ctypes.c_float, dtypes.float64: ctypes.c_double}


Keys: TypeAlias = tuple[str | None, ...]


class Cohort(NamedTuple):
    """Parameters whose updates take the same numbers. Mostly that is a whole group."""

    step: float
    # The cells of the counters after "step".
    cells: list[Any]
    dtype: dtypes.dtype
    # For an optimizer that counts nothing: whether they have no buffers yet.
    is_new: bool


class BuiltinOptimizer(Optimizer):
    """An optimizer that updates each group by itself. `foreach`, `fused` and `capturable` change nothing.

    Only the defaults are checked, so a group may have, say, a negative rate.
    """

    _NON_NEGATIVE: tuple[str, ...] = ("lr", "eps", "weight_decay", "momentum", "momentum_decay")
    # `_update(parameter, *buffers, grad, *options)` gives the new parameter and buffers.
    _update: ClassVar[Fused]
    # Whether the two parts of a complex parameter are optimized as separate numbers.
    _SPLITS_COMPLEX = True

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
        # A group goes by its number, so that a compiled step depends on just the options that are read outside
        # `_advance`. A group that was handed to a function would count as a whole, with its rate.
        for number in range(len(self.param_groups)):
            in_grad_mode(bool(self.param_groups[number].get("differentiable")), self._step_group, number)
        return loss

    def _keys(self, group: Group) -> Keys:
        """The names of a parameter's buffers, as `_update` takes them, with None for one that is not in use."""
        raise NotImplementedError

    def _counters(self, group: Group) -> dict[str, float]:
        """The numbers in a parameter's state, with their first values."""
        return {"step": 0}

    def _options(self, group: Group, cohort: Cohort) -> tuple[Any, ...]:
        """What `_update` takes after the gradient. "step" has been counted; this moves any other counter on."""
        raise NotImplementedError

    def _new_buffer(self, key: str, parameter: Tensor, group: Group) -> Tensor:
        return zeros_like(parameter)

    def _step_group(self, number: int) -> None:
        parameters = self.param_groups[number]["params"]
        grads = [parameter.grad for parameter in parameters]
        if not (positions := tuple([position for position, grad in enumerate(grads) if grad is not None])):
            return
        keys, cohorts, *options = self._advance(number, positions)
        width = len(options) // (max(cohorts) + 1)
        updates = []
        for position, cohort in zip(positions, cohorts):
            written, grad = self._written(number, parameters[position], keys), grads[position]
            if grad._spec.dtype.is_complex and self._SPLITS_COMPLEX:
                grad, written = p.view_as_real(grad), [x if x is None else p.view_as_real(x) for x in written]
            updates.append((written, grad, cohort))
        _apply(type(self)._update, updates, [options[n : n + width] for n in range(0, len(options), width)])

    def _written(self, number: int, parameter: Tensor, keys: Keys) -> list[Any]:
        """The parameter and its buffers, which are made at its first step."""
        written: list[Any] = [parameter]
        for key in keys:
            if key is not None and self.state[parameter].get(key) is None:
                with made_at_once(parameter):
                    self.state[parameter][key] = self._new_buffer(key, parameter, self.param_groups[number])
            written.append(key and self.state[parameter][key])
        return written

    @advances
    def _advance(self, number: int, positions: tuple[int, ...]) -> tuple[Any, ...]:
        """Count a step for some of a group's parameters.

        Gives the keys, the number of each parameter's cohort, and the options of one cohort after another.
        """
        group = self.param_groups[number]
        parameters, keys, counters = group["params"], self._keys(group), self._counters(group).items()
        known: dict[tuple[Any, ...], tuple[int, list[float]]] = {}
        cohorts, options, journal, former = [], list[Any](), current_journal(), list[Any]()
        if journal is not None:
            journal.note(_put_back, former, None, None)
        for position in positions:
            parameter = parameters[position]
            state = self.state[parameter] if counters or any(keys) else {}
            dtype, is_new = parameter._spec.dtype, not counters and state.get(keys[0]) is None
            cells, key = [], [dtype, is_new]
            for name, initial in counters:
                cells.append(cell := host_number(state, name, initial))
                key += type(cell), cell.value
                former.append((state[name], cell, key[-1]))
            if (found := known.get(same := tuple(key))) is None:
                step = 0.0
                if cells:
                    cells[0].value = step = cells[0].value + 1
                options += self._options(group, Cohort(step, cells[1:], dtype, is_new))
                found = known[same] = len(known), [cell.value for cell in cells]
            for cell, value in zip(cells, found[1]):
                cell.value = value
            cohorts.append(found[0])
        return keys, tuple(cohorts), *options


def require_option(optimizer: Optimizer, condition: Any, option: str, value: Any, expected: str) -> None:
    if not condition:
        raise ValueError(f"{type(optimizer).__name__}: invalid {option} {value}; it must be {expected}")


def rate_of(group: Group) -> Any:
    """The learning rate as an operand. An integer would need a kernel of its own.

    A tensor stays one if reading it would wait for other work, or lose a gradient.
    """
    lr = group["lr"]
    if not isinstance(lr, Tensor):
        return float(lr)
    is_at_hand = type(lr) is Tensor and type(lr._storage) is Storage and lr.device.type == "cpu"
    if is_at_hand and not lr.requires_grad and tracing.listener is None:
        return float(lr)
    return lr.reshape(()) if all(x.device is lr.device for x in group["params"]) else float(lr)


def host_number(state: dict[str, Any], key: str, initial: float) -> Any:
    """A cell whose `value` reads and writes `state[key]`, which is a 0-d tensor, as in PyTorch.

    Its memory counts as shared, and so is never pending: counting launches no kernel and splits no compiled program.
    """
    held = state.get(key, initial)
    if not (is_tensor := isinstance(held, Tensor)) or (kind := _CELLS.get(held._spec.dtype)) is None:
        pass
    elif type(cell := getattr(held._storage, "owner", None)) is kind:
        return cell
    elif held._storage.is_exposed and not held.device.is_accelerator:
        return kind.from_address(held._storage.address + held._offset)
    is_wide = (held.dtype if is_tensor else dtypes.get_default_dtype()) is dtypes.float64
    cell = _CELLS[dtype := dtypes.float64 if is_wide else dtypes.float32](float(held))
    storage = Storage(ctypes.addressof(cell), dtype.itemsize, cell, is_exposed=True)
    state[key] = make_tensor(storage, 0, intern(dtype, resolve("cpu"), ()))
    return cell


def _put_back(former: list[tuple[Tensor, Any, float]], *_: None) -> None:
    """The tensors are there because a cell may not keep its memory alive."""
    for _tensor, cell, value in reversed(former):
        cell.value = value


def _apply(update: Fused, updates: list[tuple[list[Any], Tensor, int]], options: list[list[Any]]) -> None:
    """For each `(written, grad, cohort)`, overwrite those of `written` that are not None with their update.

    Under `compile` that is one step, whose operands are the tensors and then each cohort's options.
    """
    if not takes_blocks():
        _apply_each(update, updates, options)
        return
    width, cohorts = len(updates[0][0]) + 1, tuple([cohort for _, _, cohort in updates])
    operands: list[Any] = []
    for written, grad, _ in updates:
        operands += written
        operands.append(grad)
    # A tuple keeps a static option in the key, even if it is a number, as `maximize=0` is.
    for x, is_operand in zip(chain(*options), cycle(update.is_operand[width:])):
        operands.append((x,) if not is_operand else x if x is None or type(x) is float else as_operand(update.name, x))

    def apply(given: Sequence[Any]) -> tuple[()]:
        rest = iter([x[0] if type(x) is tuple else x for x in given])
        regrouped = [([*islice(rest, width - 1)], next(rest), cohort) for cohort in cohorts]
        _apply_each(update, regrouped, [[*islice(rest, len(each))] for each in options])
        return ()

    as_one_step((update, cohorts), apply, operands)


def _apply_each(update: Fused, updates: list[tuple[list[Any], Tensor, int]], options: list[list[Any]]) -> None:
    for written, grad, cohort in updates:
        out = [x for x in written if x is not None]
        if not is_grad_enabled():
            update(*written, grad, *options[cohort], out=out if len(out) > 1 else out[0])
            continue
        # With `differentiable`, backward needs the old values.
        results = update(*[x if x is None else x.clone() for x in written], grad, *options[cohort])
        for x, result in zip(out, results if len(out) > 1 else [results]):
            x.copy_(result)


def descent_gradient(parameter: Tensor, grad: Tensor, penalty: float | None, maximize: bool) -> Tensor:
    """For a fused body: the gradient of what is minimized, with weight decay."""
    grad = -grad if maximize else grad
    return grad if penalty is None else grad + parameter * penalty
