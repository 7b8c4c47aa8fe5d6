"""Averages of a model's weights over training."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from typing import Any, TypeAlias

from lamina.autodiff.grad_mode import no_grad
from lamina.core.tensor import Tensor
from lamina.nn.layers.normalization import _BatchNorm
from lamina.nn.module import Module
from lamina.ops.array.creation import DeviceLike, tensor
from lamina.optim.lr_scheduler.base import LRScheduler, for_each_group, rates_of, require
from lamina.optim.lr_scheduler.cosine import cosine_fall
from lamina.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

Average: TypeAlias = Callable[[Tensor, Tensor, Any], Tensor]
MultiAverage: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def get_swa_avg_fn() -> Average:
    """An `avg_fn` that weights all values equally."""
    return lambda average, value, count: average + (value - average) / (count + 1)


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` that gives `decay * average + (1 - decay) * value`."""
    if not 0 <= decay <= 1:
        raise ValueError(f"get_ema_avg_fn: decay must be in [0, 1], not {decay}")
    return lambda average, value, count: decay * average + (1 - decay) * value


def _in_place(function: Average) -> MultiAverage:
    @no_grad()
    def update(averages: Sequence[Tensor], values: Sequence[Tensor], count: Any) -> None:
        for average, value in zip(averages, values):
            average.copy_(function(average, value, count.to(average.device) if isinstance(count, Tensor) else count))

    return update


def get_swa_multi_avg_fn() -> MultiAverage:
    """`get_swa_avg_fn`, as a `multi_avg_fn`."""
    return _in_place(get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """`get_ema_avg_fn`, as a `multi_avg_fn`."""
    return _in_place(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model` whose parameters average those that `update_parameters` is shown.

    `avg_fn(average, value, count)` gives a new average, and `multi_avg_fn` updates a list of them in place. Without
    either, all values weigh the same. Buffers are averaged with `use_buffers`, and otherwise copied.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: DeviceLike = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel: give only one of avg_fn and multi_avg_fn")
        self.module = deepcopy(model) if device is None else deepcopy(model).to(device)
        self.register_buffer("n_averaged", tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Take the present values of `model` into the average."""
        parameters, buffers = (
            [(own.detach(), x.detach().to(own.device)) for own, x in zip(of(self.module), of(model))]
            for of in (Module.parameters, Module.buffers)
        )
        averaged, copied = (parameters + buffers, []) if self.use_buffers else (parameters, buffers)
        if self.n_averaged.item() == 0:
            copied = parameters + buffers
        elif averaged:
            update = self.multi_avg_fn or _in_place(self.avg_fn or get_swa_avg_fn())
            update([own for own, _ in averaged], [x for _, x in averaged], self.n_averaged)
        for own, x in copied:
            own.copy_(x)
        self.n_averaged.add_(1)


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike = None) -> None:
    """Estimate the running statistics of every batch norm anew, from one pass. Of a tuple, the first is the input."""
    momentums: dict[Any, Any] = {x: x.momentum for x in model.modules() if isinstance(x, _BatchNorm)}
    if not momentums:
        return
    was_training = model.training
    try:
        model.train()
        for norm in momentums:
            norm.reset_running_stats()
            norm.momentum = None
        for batch in loader:
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
    finally:
        for norm, momentum in momentums.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Bring the rate to `swa_lr` over `anneal_epochs`, along a cosine ("cos") or a line ("linear"), and hold it."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        require(self, anneal_strategy in ("cos", "linear"), f"unknown anneal_strategy {anneal_strategy!r}")
        is_count = isinstance(anneal_epochs, int) and anneal_epochs >= 0
        require(self, is_count, f"anneal_epochs must be an integer of at least 0, not {anneal_epochs}")
        for rate, group in zip(for_each_group(self, optimizer, "rates", swa_lr), optimizer.param_groups):
            group["swa_lr"] = rate
        self._anneal_strategy, self.anneal_epochs = anneal_strategy, anneal_epochs
        super().__init__(optimizer, last_epoch)

    def _way_left(self, step: int) -> float:
        progress = min(1, max(0, step / self.anneal_epochs)) if self.anneal_epochs else 1
        return cosine_fall(progress) if self._anneal_strategy == "cos" else 1 - progress

    def get_lr(self) -> list[float]:
        now, before = self._way_left(self._step_count - 1), self._way_left(self._step_count - 2)
        targets = [group["swa_lr"] for group in self.optimizer.param_groups]
        return [goal + (rate - goal) * (now and now / before) for rate, goal in zip(rates_of(self.optimizer), targets)]
