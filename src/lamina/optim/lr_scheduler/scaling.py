"""Schedules that multiply the rate."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lamina.optim.lr_scheduler.base import LRScheduler, for_each_group, load_callable, rates_of, require, saved_callable
from lamina.optim.optimizer import Optimizer


class _ByFunction(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = for_each_group(self, optimizer, "functions", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        """Functions are left out; of a callable object, the attributes are kept."""
        return super().state_dict() | {"lr_lambdas": list(map(saved_callable, self.lr_lambdas))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})
        for factor, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"]):
            load_callable(factor, attributes)


class LambdaLR(_ByFunction):
    """The initial rate times `lr_lambda(epoch)`; one function for all groups, or one for each."""

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas)]


class MultiplicativeLR(_ByFunction):
    """Multiply the rate by `lr_lambda(epoch)` every epoch; one function for all groups, or one for each."""

    def get_lr(self) -> list[float]:
        rates = rates_of(self.optimizer)
        return rates if self._is_initial else [x * factor(self.last_epoch) for x, factor in zip(rates, self.lr_lambdas)]


class _Scaling(LRScheduler):
    """A schedule that multiplies every group's rate by the same number."""

    def _factor_at(self, epoch: float) -> float:
        """The rate at `epoch` over the initial one."""
        raise NotImplementedError

    def _change_at(self, epoch: int) -> float:
        """The rate at `epoch` over the one before."""
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        return [rate * self._change_at(self.last_epoch) for rate in rates_of(self.optimizer)]

    def _get_closed_form_lr(self) -> list[float]:
        return [base * self._factor_at(self.last_epoch) for base in self.base_lrs]


class StepLR(_Scaling):
    """Multiply the rate by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        require(self, step_size > 0, f"step_size must be positive, not {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor_at(self, epoch: float) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _change_at(self, epoch: int) -> float:
        return self.gamma if epoch and epoch % self.step_size == 0 else 1


class MultiStepLR(_Scaling):
    """Multiply the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _factor_at(self, epoch: float) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)

    def _change_at(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ExponentialLR(_Scaling):
    """Multiply the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor_at(self, epoch: float) -> float:
        return self.gamma**epoch

    def _change_at(self, epoch: int) -> float:
        return 1 if self._is_initial else self.gamma


class ConstantLR(_Scaling):
    """The rate times `factor` for `total_iters` epochs, and then the rate itself."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        require(self, 0 <= factor <= 1, f"factor must be in [0, 1], not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor_at(self, epoch: float) -> float:
        return self.factor if epoch < self.total_iters else 1

    def _change_at(self, epoch: int) -> float:
        return self._factor_at(0) if epoch == 0 else 1 / self.factor if epoch == self.total_iters else 1


class LinearLR(_Scaling):
    """The rate times a factor that goes evenly from `start_factor` to `end_factor` over `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        require(self, 0 < start_factor <= 1, f"start_factor must be in (0, 1], not {start_factor}")
        require(self, 0 <= end_factor <= 1, f"end_factor must be in [0, 1], not {end_factor}")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor_at(self, epoch: float) -> float:
        progress = min(epoch, self.total_iters) / (self.total_iters or 1)
        return self.start_factor + (self.end_factor - self.start_factor) * progress

    def _change_at(self, epoch: int) -> float:
        if epoch == 0:
            return self.start_factor
        return (
            1 if self._is_initial or epoch > self.total_iters else self._factor_at(epoch) / self._factor_at(epoch - 1)
        )


class PolynomialLR(_Scaling):
    """The rate times `(1 - epoch / total_iters) ** power`, which stays at zero after `total_iters`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor_at(self, epoch: float) -> float:
        return (1 - min(epoch, self.total_iters) / self.total_iters) ** self.power

    def _change_at(self, epoch: int) -> float:
        if self._is_initial or epoch > self.total_iters:
            return 1
        return ((self.total_iters - epoch) / (self.total_iters - epoch + 1)) ** self.power
