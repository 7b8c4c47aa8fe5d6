"""What a Learner holds, which its loop and its checkpoints work on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lamina.nn.module import Module
from lamina.optim.optimizer import Optimizer
from lamina.train.checkpoints.data_changes import DataChangeDetector
from lamina.train.learner.metrics import Metric
from lamina.train.learner.process_group import TrainingGroup
from lamina.train.learner.step import TrainingStep


@dataclass
class Progress:
    step: int = 0
    epoch: int = 0  # how many are finished
    seconds: float = 0.0
    history: list[dict[str, Any]] = field(default_factory=list)
    best: float | None = None
    best_epoch: int = 0
    is_stopped: bool = False
    stage_start: int = 0  # how many epochs were finished when it last went on with other data or another `forward`

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Progress:
        return cls(**{name: copy(state[name]) for name in vars(cls()) if name in state})


class LearnerState:
    """The base class of `Learner`, which sets these. Those without an underscore are its options."""

    model: Module
    optimizer: Optimizer
    directory: Path | None
    metrics: dict[str, Metric]
    schedule: Any
    schedule_every: str
    accumulate: int
    monitor: str | None
    patience: int | None
    callbacks: Sequence[object]
    accept_changes: bool
    checkpoint_seconds: float
    keep: int
    save_frozen: bool
    log_every: int
    tensorboard: bool
    _step: TrainingStep
    _progress: Progress
    _process_group: TrainingGroup
    _settings: dict[str, Any]
    _last_data: DataChangeDetector | None  # of the last `fit` that trained
    _expected_changes: set[str]  # settings that follow from `epochs`, and need no `accept_changes`

    @property
    def step(self) -> int:
        """How many updates the run has made."""
        return self._progress.step

    @property
    def epoch(self) -> int:
        """How many epochs the run has finished."""
        return self._progress.epoch

    @property
    def history(self) -> list[dict[str, Any]]:
        """A record of each finished epoch: its loss, metrics, learning rate and time, and those of validation."""
        return self._progress.history

    def stop(self) -> None:
        """For a callback: finish the run. An epoch that is under way is cut short, validated and saved."""
        self._progress.is_stopped = True
