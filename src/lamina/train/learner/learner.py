"""The Learner: a model, an optimizer and a loss, and the options of their training."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal, TextIO

from lamina.base.extras import require
from lamina.core import dtypes
from lamina.core.tensor import Tensor
from lamina.nn.module import Module
from lamina.nn.parallel import DistributedDataParallel
from lamina.optim.lr_scheduler import ReduceLROnPlateau
from lamina.optim.optimizer import Optimizer
from lamina.train.checkpoints import settings
from lamina.train.checkpoints.directory import RunDirectory
from lamina.train.learner import logs
from lamina.train.learner.batch_weights import length_of
from lamina.train.learner.callbacks import Callback
from lamina.train.learner.loop import Fit, Hooks, evaluate
from lamina.train.learner.metrics import by_name
from lamina.train.learner.process_group import current_process_group
from lamina.train.learner.sharding import shard
from lamina.train.learner.state import LearnerState, Progress
from lamina.train.learner.step import TrainingStep


def _check_counts(least: int = 1, **counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and (not isinstance(count, int) or count < least):
            raise ValueError(f"Learner: {name} must be a whole number of at least {least}, not {count!r}")


class Learner(LearnerState):
    """Trains a model, shows how it goes, and with a `directory` picks up where it stopped when it is run again.

    A batch is `(inputs..., target)`, and its loss is `loss(model(*inputs), target)`. For any other kind, give
    `batch_loss(model, batch)`, or neither if the model returns its own loss. `docs/learner.md` has every option.
    """

    callbacks: list[Callback]

    def __init__(
        self,
        model: Module,
        optimizer: Optimizer,
        loss: Callable[[Any, Any], Tensor] | None = None,
        directory: str | os.PathLike[str] | None = None,
        *,
        batch_loss: Callable[[Any, Any], Any] | None = None,
        batch_weight: Callable[[Any], float] = length_of,
        metrics: Iterable[Any] | Mapping[str, Any] = (),
        schedule: Any = None,
        schedule_every: Literal["step", "epoch"] = "step",
        clip_norm: float | None = None,
        accumulate: int = 1,
        mixed_precision: dtypes.dtype | bool | None = None,
        monitor: str | None = None,
        patience: int | None = None,
        callbacks: Iterable[Callback] = (),
        compile: bool | str = True,
        resume: bool = True,
        accept_changes: bool = False,
        checkpoint_seconds: float = 600,
        keep: int = 3,
        save_frozen: bool = True,
        config: Mapping[str, Any] | None = None,
        progress: bool | TextIO = True,
        log_every: int = 10,
        tensorboard: bool = False,
    ) -> None:
        _check_counts(accumulate=accumulate, patience=patience, keep=keep, log_every=log_every)
        if not isinstance(model, Module) or not hasattr(optimizer, "param_groups"):
            raise TypeError(f"Learner: expected a module and an optimizer, got {type(model)} and {type(optimizer)}")
        if loss is not None and batch_loss is not None:
            raise ValueError("Learner: give loss or batch_loss, not both")
        if schedule_every not in ("step", "epoch"):
            raise ValueError(f"Learner: schedule_every must be 'step' or 'epoch', not {schedule_every!r}")
        if clip_norm is not None and not 0 < clip_norm <= math.inf:
            raise ValueError(f"Learner: clip_norm must be positive, not {clip_norm}")
        precision = dtypes.bfloat16 if mixed_precision is True else mixed_precision or None
        if precision not in (None, dtypes.bfloat16, dtypes.float16):
            raise ValueError(f"Learner: mixed_precision must be bfloat16 or float16, not {precision!r}")
        if tensorboard and directory is None:
            raise ValueError("Learner: tensorboard=True needs a directory")
        if tensorboard:
            require("tensorboardX", "tensorboard")

        if isinstance(model, DistributedDataParallel):  # the Learner shares the gradients itself
            model = model.module
        self.model, self.optimizer, self.schedule = model, optimizer, schedule
        self.schedule_every = "epoch" if isinstance(schedule, ReduceLROnPlateau) else schedule_every
        self.accumulate, self.metrics = accumulate, by_name(metrics)
        self.monitor, self.patience, self.callbacks = monitor, patience, list(callbacks)
        self.directory = None if directory is None else Path(directory).expanduser()
        self.resume, self.accept_changes, self.checkpoint_seconds = resume, accept_changes, checkpoint_seconds
        self.keep, self.save_frozen = keep, save_frozen
        self.progress, self.log_every, self.tensorboard = progress, log_every, tensorboard

        own_weight = None if batch_weight is length_of else batch_weight  # by default, the loss knows better
        self._step = TrainingStep(
            model, optimizer, loss, batch_loss, own_weight, clip_norm, precision, compile, bool(self.metrics)
        )
        self._last_data, self._expected_changes = None, set()
        self._progress, self._process_group = Progress(), current_process_group()
        options: dict[str, Any] = {"accumulate": accumulate, "clip_norm": clip_norm, "mixed_precision": precision}
        options |= {"schedule_every": self.schedule_every, "monitor": monitor, "patience": patience}
        options |= {f"config.{name}": value for name, value in (config or {}).items()}
        # They are noted now, because training changes the learning rates.
        self._settings = settings.of_learner(model, optimizer, schedule, loss or batch_loss, options)

    def fit(
        self,
        loader: Iterable[Any],
        epochs: int = 1,
        validation: Iterable[Any] | None = None,
        *,
        resume: bool | None = None,
    ) -> list[dict[str, Any]]:
        """Train until the run has had `epochs` in all, and return its `history`. `resume=False` starts a new run."""
        _check_counts(0, epochs=epochs)
        for name, batches in ("loader", loader), ("validation", validation):
            if hasattr(batches, "__next__") and epochs > 1:
                raise TypeError(
                    f"fit: {name} is an iterator, which one epoch would use up; pass a DataLoader or a list"
                )
        stream = sys.stdout if self.progress is True else self.progress or None
        resume, self.resume = self.resume if resume is None else resume, True
        hooks = Hooks(self._on_start, self._on_step, self._on_epoch)
        Fit(self, hooks, loader, validation, epochs, stream).run(resume)
        return self.history

    def evaluate(self, loader: Iterable[Any]) -> dict[str, float]:
        """The loss and the metrics on some batches, in eval mode."""
        return evaluate(self, shard(loader, self._process_group, is_training=False))

    def load_best(self) -> dict[str, Any]:
        """Give the model the weights of the epoch in which `monitor` was best, and return that epoch's record."""
        if self.directory is None:
            raise RuntimeError("load_best: the best weights are kept only if the Learner has a directory")
        directory = RunDirectory(self.directory, self.keep)
        best = directory.read(directory.best)
        self.model.load_state_dict(best["model"], strict=self.save_frozen)
        return dict(best["history"][-1])

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """A Matplotlib figure of the loss, the metrics and the learning rate, also saved to `path` if that is given."""
        return logs.plot(self.history if self.directory is None else logs.read_log(self.directory), path)

    def _on_start(self, stack: ExitStack) -> None:
        for callback in self.callbacks:
            callback.on_start(self)
            stack.callback(callback.on_end, self)

    def _on_step(self, loss: float) -> None:
        for callback in self.callbacks:
            callback.on_step(self, loss)

    def _on_epoch(self, record: dict[str, Any]) -> None:
        for callback in self.callbacks:
            callback.on_epoch(self, record)
