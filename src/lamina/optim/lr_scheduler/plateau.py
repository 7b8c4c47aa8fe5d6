"""The schedule that watches a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from lamina.optim.lr_scheduler.base import LRScheduler, before_step, for_each_group, rates_of, require, set_rates
from lamina.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiply the rate by `factor` once the metric given to `step` has not improved for more than `patience` epochs.

    An improvement must beat the best so far by `threshold`, which is relative ("rel") or absolute ("abs"). After a cut,
    `cooldown` epochs are not counted. A rate stays above `min_lr`, and a cut smaller than `eps` is left out.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        require(self, factor < 1, f"factor must be below 1, not {factor}")
        require(self, mode in ("min", "max"), f"mode must be 'min' or 'max', not {mode!r}")
        require(
            self, threshold_mode in ("rel", "abs"), f"threshold_mode must be 'rel' or 'abs', not {threshold_mode!r}"
        )
        self.min_lrs = for_each_group(self, optimizer, "values of min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.optimizer, self.factor, self.patience, self.cooldown, self.eps = optimizer, factor, patience, cooldown, eps
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch, self._last_lr = 0, rates_of(optimizer)
        self._reset()

    def _reset(self) -> None:
        self.best, self.cooldown_counter, self.num_bad_epochs = self.mode_worse, 0, 0

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def _is_better(self, a: float, best: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return a < bar if self.mode == "min" else a > bar

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Note this epoch's metric."""
        before_step(self)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self._is_better(value := float(metrics), self.best):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self._reduce_lr(self.last_epoch)
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._last_lr = rates_of(self.optimizer)

    def _reduce_lr(self, epoch: int) -> None:
        rates = rates_of(self.optimizer)
        if len(rates) != len(self.min_lrs):
            problem = f"the optimizer now has {len(rates)} groups, and min_lrs has {len(self.min_lrs)}"
            require(self, self.default_min_lr is not None, problem, RuntimeError)
            self.min_lrs = [self.default_min_lr] * len(rates)
        cut = [max(rate * self.factor, floor) for rate, floor in zip(rates, self.min_lrs)]
        set_rates(self.optimizer, [new if old - new > self.eps else old for old, new in zip(rates, cut)])
