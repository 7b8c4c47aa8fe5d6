"""What schedules share. The helpers are functions, since a method's name could clash with a subclass's attribute."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from lamina.core.recording.declarations import advances
from lamina.core.recording.undo import keep_items
from lamina.core.tensor import Tensor
from lamina.optim.optimizer import Optimizer


class LRScheduler:
    """The base of schedules. A subclass defines `get_lr`, from `last_epoch` and `base_lrs`.

    Making one sets the rates for epoch `last_epoch + 1`. To resume, the groups must already have an "initial_lr".
    """

    _last_lr: list[float]
    _is_initial = False
    _get_lr_called_within_step = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        require_optimizer(self, optimizer)
        for number, (group, rate) in enumerate(zip(optimizer.param_groups, rates_of(optimizer))):
            if last_epoch == -1:
                group.setdefault("initial_lr", rate)
            require(self, "initial_lr" in group, f"cannot resume, as group {number} has no 'initial_lr'", KeyError)
        self.optimizer = optimizer
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch: Any = last_epoch
        self._initial_step()

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        self.step()
        self._is_initial = False

    def _undo_initial_step(self) -> None:
        self.last_epoch -= 1

    def get_lr(self) -> list[float]:
        """Compute each group's rate for `last_epoch`. This is for `step`; to read the rates, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def _get_closed_form_lr(self) -> list[float]:
        """The rates for `last_epoch`, whatever they were before."""
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        """The rate that this schedule last gave each group."""
        return self._last_lr

    @advances
    def step(self, epoch: float | None = None) -> None:
        """Go on to the next epoch, or jump to `epoch`."""
        before_step(self)
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._get_lr_called_within_step = True
        try:
            rates = self.get_lr() if epoch is None else self._get_closed_form_lr()
        finally:
            self._get_lr_called_within_step = False
        set_rates(self.optimizer, rates)
        self._last_lr = rates_of(self.optimizer)

    def state_dict(self) -> dict[str, Any]:
        """Every attribute but the optimizer, whose own state dict has the present rates."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from what `state_dict` gave."""
        vars(self).update(state_dict)


def before_step(scheduler: LRScheduler) -> None:
    """In a compiled function, a step is taken back if an op before it fails."""
    keep_items(vars(scheduler), *scheduler.optimizer.param_groups)


def require(scheduler: LRScheduler, condition: bool, problem: str, error: type[Exception] = ValueError) -> None:
    if not condition:
        raise error(f"{type(scheduler).__name__}: {problem}")


def require_optimizer(scheduler: LRScheduler, optimizer: Any) -> None:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"{type(scheduler).__name__}: expected an Optimizer, got {optimizer!r}")


def rates_of(optimizer: Optimizer) -> list[float]:
    return [float(x) if isinstance(x := group["lr"], Tensor) else x for group in optimizer.param_groups]


def set_rates(optimizer: Optimizer, rates: Iterable[float]) -> None:
    """A rate that is a tensor is written in place."""
    for group, rate in zip(optimizer.param_groups, rates):
        group["lr"] = group["lr"].fill_(float(rate)) if isinstance(group["lr"], Tensor) else rate


def for_each_group(scheduler: LRScheduler, optimizer: Optimizer, what: str, value: Any) -> list[Any]:
    """An argument that may be one value for all groups, as a list with one for each."""
    require_optimizer(scheduler, optimizer)
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    require(scheduler, len(values) == count, f"expected {count} {what}, got {len(values)}")
    return values


def saved_callable(function: Callable[..., Any] | None) -> dict[str, Any] | None:
    """What a state dict keeps: nothing of a function, and the attributes of a callable object."""
    return None if function is None or isinstance(function, FunctionType) else dict(getattr(function, "__dict__", {}))


def load_callable(function: Callable[..., Any] | None, attributes: dict[str, Any] | None) -> None:
    if attributes:
        vars(function).update(attributes)
