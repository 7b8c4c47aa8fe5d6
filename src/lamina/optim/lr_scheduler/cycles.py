"""Schedules in which the rate rises and falls, while momentum does the opposite."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

from lamina.optim.lr_scheduler.base import (
    LRScheduler,
    for_each_group,
    load_callable,
    require,
    saved_callable,
    set_rates,
)
from lamina.optim.lr_scheduler.cosine import cosine_fall
from lamina.optim.optimizer import Optimizer

PerGroup = float | Sequence[float]


class _Cycling(LRScheduler):
    def _start_momentum(self, optimizer: Optimizer, base: PerGroup, peak: PerGroup, last_epoch: int) -> None:
        """Momentum is SGD's option of that name, or else Adam's first beta."""
        self.use_beta1 = "betas" in optimizer.defaults
        has_momentum = self.use_beta1 or "momentum" in optimizer.defaults
        require(self, has_momentum, "cycle_momentum needs an optimizer with momentum or betas")
        bases, peaks = (for_each_group(self, optimizer, "momentums", x) for x in (base, peak))
        if last_epoch == -1:
            _set_momentums(optimizer, self.use_beta1, peaks)
            for group, low, high in zip(optimizer.param_groups, bases, peaks):
                group.update(max_momentum=high, base_momentum=low)


def _set_momentums(optimizer: Optimizer, use_beta1: bool, momentums: Iterable[float]) -> None:
    for group, momentum in zip(optimizer.param_groups, momentums):
        group.update({"betas": (momentum, *group["betas"][1:])} if use_beta1 else {"momentum": momentum})


class CyclicLR(_Cycling):
    """Triangles from `base_lr` up to `max_lr` and back.

    In the mode "triangular2" each is half as high as the last, and in "exp_range" the height is scaled by `gamma **
    step`. In place of a mode, `scale_fn` may give the height from the "cycle" or the "iterations", by `scale_mode`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        bases, self.max_lrs = (for_each_group(self, optimizer, "rates", x) for x in (base_lr, max_lr))
        if scale_fn is None:
            require(self, mode in ("triangular", "triangular2", "exp_range"), f"unknown mode {mode!r}, and no scale_fn")
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        if last_epoch == -1:
            set_rates(optimizer, bases)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.scale_mode, self._scale_fn_custom = mode, gamma, scale_mode, scale_fn
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self._start_momentum(optimizer, base_momentum, max_momentum, -1)
            self.base_momentums = [group["base_momentum"] for group in optimizer.param_groups]
            self.max_momentums = [group["max_momentum"] for group in optimizer.param_groups]
        super().__init__(optimizer, last_epoch)
        self.base_lrs = bases

    def scale_fn(self, x: float) -> float:
        """The height of the triangles, as a share of the first."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return self.gamma**x if self.mode == "exp_range" else 0.5 ** (x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[float]:
        position = 1 + self.last_epoch / self.total_size
        cycle = math.floor(position)
        way = position - cycle
        height = way / self.step_ratio if way <= self.step_ratio else (1 - way) / (1 - self.step_ratio)
        height *= self.scale_fn(cycle if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            momentums = [high - (high - low) * height for low, high in zip(self.base_momentums, self.max_momentums)]
            _set_momentums(self.optimizer, self.use_beta1, momentums)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs)]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_scale_fn_custom": saved_callable(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})
        load_callable(self._scale_fn_custom, state_dict.get("_scale_fn_custom"))


class OneCycleLR(_Cycling):
    """One rise from `max_lr / div_factor` to `max_lr`, over `pct_start` of the steps, and one fall to the first rate
    over `final_div_factor`. With `three_phase`, a fall that mirrors the rise comes between them.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        peaks = for_each_group(self, optimizer, "rates", max_lr)
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        problem = f"expected positive integers for total_steps, or else for epochs and steps_per_epoch, got {counts}"
        require(self, all(isinstance(count, int) and count > 0 for count in counts), problem)
        is_share = isinstance(pct_start, float) and 0 <= pct_start <= 1
        require(self, is_share, f"pct_start must be a float in [0, 1], not {pct_start}")
        require(self, anneal_strategy in ("cos", "linear"), f"unknown anneal_strategy {anneal_strategy!r}")
        self.total_steps, self._anneal_func_type = math.prod(counts), anneal_strategy

        # Each corner has its step, and the options of a group that hold its rate and its momentum.
        rise = pct_start * self.total_steps - 1
        corners = [(0, "initial_lr", "max_momentum"), (rise, "max_lr", "base_momentum")]
        corners += [(2 * rise, "initial_lr", "max_momentum")] * three_phase
        corners += [(self.total_steps - 1, "min_lr", "max_momentum")]
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": b[0], "start_lr": a[1], "end_lr": b[1], "start_momentum": a[2], "end_momentum": b[2]}
            for a, b in pairwise(corners)
        ]
        if last_epoch == -1:
            for group, peak in zip(optimizer.param_groups, peaks):
                group.update(initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor)
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self._start_momentum(optimizer, base_momentum, max_momentum, last_epoch)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, phases = self.last_epoch, self._schedule_phases
        require(self, step <= self.total_steps, f"tried to step {step} times, and total_steps is {self.total_steps}")
        index = next((n for n, phase in enumerate(phases) if step <= phase["end_step"]), len(phases) - 1)
        phase, start = phases[index], phases[index - 1]["end_step"] if index else 0
        progress = (step - start) / (phase["end_step"] - start) if phase["end_step"] != start else 1
        left = cosine_fall(progress) if self._anneal_func_type == "cos" else 1 - progress

        def annealed(what: str) -> list[float]:
            first, last = phase[f"start_{what}"], phase[f"end_{what}"]
            return [group[last] + (group[first] - group[last]) * left for group in self.optimizer.param_groups]

        if self.cycle_momentum:
            _set_momentums(self.optimizer, self.use_beta1, annealed("momentum"))
        return annealed("lr")
