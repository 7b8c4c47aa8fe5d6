"""Schedules made of others."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from lamina.core.recording.declarations import advances
from lamina.optim.lr_scheduler.base import LRScheduler, before_step, rates_of, require, set_rates
from lamina.optim.lr_scheduler.plateau import ReduceLROnPlateau
from lamina.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    def _adopt(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        require(self, len(schedulers) > 0, "expected at least one scheduler")
        for x in schedulers:
            require(self, hasattr(x, "optimizer"), f"expected a scheduler, got {x!r}", TypeError)
            require(self, not isinstance(x, ReduceLROnPlateau), "cannot give ReduceLROnPlateau its metric")
        self.optimizer, self._schedulers = optimizer or schedulers[0].optimizer, list(schedulers)
        require(
            self, all(x.optimizer is self.optimizer for x in schedulers), "every scheduler must have this optimizer"
        )

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [x.state_dict() for x in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, saved in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(saved)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


class SequentialLR(_Combined):
    """One schedule after another. At each of the `milestones` the next starts from its own epoch 0."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        self._adopt(optimizer, schedulers)
        require(
            self,
            len(milestones) == len(schedulers) - 1,
            f"expected one milestone between each two schedulers, got {len(milestones)} for {len(schedulers)}",
        )
        self._milestones = list(milestones)
        # Each schedule took its first step when it was made, and only the first of them should have.
        set_rates(optimizer, [group["initial_lr"] for group in optimizer.param_groups])
        self.last_epoch = last_epoch
        for scheduler in self._schedulers:
            scheduler._undo_initial_step()
        self._initial_step()

    def _undo_initial_step(self) -> None:
        super()._undo_initial_step()
        self._schedulers[0]._undo_initial_step()

    def _initial_step(self) -> None:
        self.last_epoch += 1
        self._schedulers[0]._initial_step()
        self._last_lr = rates_of(self.optimizer)

    @advances
    def step(self, epoch: float | None = None) -> None:
        before_step(self)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        index = bisect_right(self._milestones, self.last_epoch)
        own_epoch = self.last_epoch - (self._milestones[index - 1] if index else 0)
        if epoch is None and own_epoch:
            self._schedulers[index].step()
        else:
            self._schedulers[index].step(own_epoch)
        self._last_lr = rates_of(self.optimizer)


class ChainedScheduler(_Combined):
    """Several schedules at once: each step takes a step of each."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        self._adopt(optimizer, schedulers)
        self._last_lr = rates_of(self.optimizer)

    def _undo_initial_step(self) -> None:
        for scheduler in self._schedulers:
            scheduler._undo_initial_step()

    def _initial_step(self) -> None:
        for scheduler in self._schedulers:
            scheduler._initial_step()
        self._last_lr = rates_of(self.optimizer)

    @advances
    def step(self) -> None:  # type: ignore[override]
        before_step(self)
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = rates_of(self.optimizer)
