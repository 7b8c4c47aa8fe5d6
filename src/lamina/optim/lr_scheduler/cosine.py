"""Schedules that fall along half a cosine."""

from __future__ import annotations

import math

from lamina.core.recording.declarations import advances
from lamina.optim.lr_scheduler.base import LRScheduler, before_step, rates_of, require
from lamina.optim.optimizer import Optimizer


def cosine_fall(progress: float) -> float:
    """Falls from 1 to 0 as `progress` goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(LRScheduler):
    """`eta_min + (initial rate - eta_min) * (1 + cos(pi * epoch / T_max)) / 2`, which rises again after `T_max`."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self._is_initial:
            return rates_of(self.optimizer)
        require(self, self.T_max > 0, f"T_max must be positive, not {self.T_max}")
        now, before = (cosine_fall(epoch / self.T_max) for epoch in (self.last_epoch, self.last_epoch - 1))
        if before == 0:  # at the bottom there is nothing left to scale
            return [rate + (base - self.eta_min) * now for rate, base in zip(rates_of(self.optimizer), self.base_lrs)]
        return [self.eta_min + (rate - self.eta_min) * now / before for rate in rates_of(self.optimizer)]

    def _get_closed_form_lr(self) -> list[float]:
        return [
            self.eta_min + (base - self.eta_min) * cosine_fall(self.last_epoch / self.T_max) for base in self.base_lrs
        ]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine falls from the initial rate to `eta_min`: the first of `T_0` epochs, each next `T_mult` times as long.

    `step` also takes a fractional epoch.
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        for name, value in (("T_0", T_0), ("T_mult", T_mult)):
            require(self, isinstance(value, int) and value > 0, f"{name} must be a positive integer, not {value}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i = T_0  # the length of this fall
        self.T_cur: float = last_epoch  # how far into it we are
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [self.eta_min + (base - self.eta_min) * cosine_fall(self.T_cur / self.T_i) for base in self.base_lrs]

    @advances
    def step(self, epoch: float | None = None) -> None:
        before_step(self)
        if epoch is None:
            epoch = self.last_epoch + 1
            self.T_cur = self.T_cur + 1 if epoch else 0
        else:
            require(self, epoch >= 0, f"epoch must be at least 0, not {epoch}")
            self.T_i, self.T_cur = self.T_0, epoch % self.T_0 if self.T_mult == 1 else epoch
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        super().step(math.floor(epoch))
