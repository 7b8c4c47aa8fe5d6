"""One call of `Learner.fit`: resuming the run, the loop, and its checkpoints."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter
from typing import Any, NamedTuple, TextIO

from lamina.nn.module import Module
from lamina.ops.random.generators import initial_seed, manual_seed
from lamina.optim.lr_scheduler import ReduceLROnPlateau
from lamina.train.checkpoints import settings
from lamina.train.checkpoints.data_changes import DataChangeDetector
from lamina.train.checkpoints.directory import ResumeError, RunDirectory
from lamina.train.checkpoints.model_changes import ModelChangeDetector
from lamina.train.checkpoints.save_restore import first_bad_weight, missing_from, restore, running_statistics, state_of
from lamina.train.learner.batches import Batches, count_of, random_state, set_random_state
from lamina.train.learner.display import Display, describe
from lamina.train.learner.logs import Log
from lamina.train.learner.metrics import Totals
from lamina.train.learner.sharding import shard
from lamina.train.learner.signals import Interruption
from lamina.train.learner.state import LearnerState, Progress
from lamina.version import __version__


class NonFiniteLoss(FloatingPointError, RuntimeError):
    """The loss or a weight became NaN or infinite, at the update that `step` counts from 1."""

    step: int


class Hooks(NamedTuple):
    """Each calls the Learner's callbacks. `start` leaves their `on_end` on the stack."""

    start: Callable[[ExitStack], None]
    step: Callable[[float], None]
    epoch: Callable[[dict[str, Any]], None]


class _Interrupted(Exception):
    pass


@contextmanager
def _evaluating(model: Module, loader: Any) -> Iterator[None]:
    """Eval mode, in a way that leaves no trace: training goes the same with validation as without."""
    modes, state = [(layer, layer.training) for layer in model.modules()], random_state(loader)
    model.eval()
    try:
        yield
    finally:
        set_random_state(loader, state)
        for layer, mode in modes:
            layer.training = mode


def _pooled(learner: LearnerState, totals: Totals) -> dict[str, float]:
    pooled = Totals(learner.metrics)
    for state in learner._process_group.all_gather(totals.state_dict()):
        pooled.merge(state)
    return pooled.values()


def evaluate(learner: LearnerState, loader: Any, check: Callable[[], None] = lambda: None) -> dict[str, float]:
    totals = Totals(learner.metrics)
    with _evaluating(learner.model, loader):
        for batch in loader:
            check()
            loss, weight, _, output, target, ignored = learner._step.evaluate(batch)
            totals.add(loss.item(), weight(), output, target, ignored)
    return _pooled(learner, totals)


class Fit:
    def __init__(
        self, learner: LearnerState, hooks: Hooks, loader: Any, validation: Any, epochs: int, stream: TextIO | None
    ) -> None:
        self.learner, self.hooks, self.group, self.epochs = learner, hooks, learner._process_group, epochs
        self.given, self.loader = loader, shard(loader, self.group, is_training=True)
        self.validation = None if validation is None else shard(validation, self.group, is_training=False)
        self.monitor = self._checked_monitor()
        self.settings = learner._settings | settings.of_loader(loader) | {"processes": self.group.size}
        self.data = DataChangeDetector(loader, validation)
        self.forward = ModelChangeDetector(learner, self.data)
        self.weights = settings.weights_of(learner.model)
        self.directory = None if learner.directory is None else RunDirectory(learner.directory, learner.keep)
        self.display = Display(stream if self.group.rank == 0 else None)
        self.interruption = Interruption()
        self.log: Log | None = None
        self.batches: Batches | None = None
        self.totals, self.unlogged = Totals(learner.metrics), list[float]()
        self.last_good: dict[str, Any] = {}  # stands in for the checkpoints of a run that has no directory

    def _checked_monitor(self) -> str:
        names = ["loss", *self.learner.metrics]
        names = names if self.validation is None else [f"validation_{name}" for name in names] + names
        if (monitor := self.learner.monitor or names[0]) not in names:
            raise ValueError(f"fit: cannot monitor {monitor!r}; this run measures {', '.join(names)}")
        return monitor

    def run(self, resume: bool) -> None:
        with ExitStack() as stack:
            stack.enter_context(self.interruption)
            saved = self._load_newest(stack, resume)
            if self._is_finished():
                how = "stopped early" if self.learner._progress.is_stopped else "finished"
                where = f" in {self.directory.path}" if self.directory else ""
                self.display.say(f"The run{where} has already {how}, after {self.learner.epoch} epochs.")
                return
            self._begin(stack, saved)
            try:
                while not self._is_finished():
                    self._epoch()
            except _Interrupted:
                self._save()
                self.display.say(f"Interrupted at step {self.learner.step}" + ", and saved" * bool(self.directory))
        if self.interruption.received:
            self.interruption.deliver()

    def _is_finished(self) -> bool:
        return self.batches is None and (self.learner.epoch >= self.epochs or self.learner._progress.is_stopped)

    def _load_newest(self, stack: ExitStack, resume: bool) -> dict[str, Any] | None:
        """Go back to the newest checkpoint, and give it. Whatever is refused is refused before anything is written."""
        if not resume:
            self.learner._progress = Progress()
        if (directory := self.directory) is None:
            self._check_repeat()
            return None
        self.group.on_rank_zero(lambda: stack.enter_context(directory.held()))
        self.data.take(streams=False)
        if not resume and (folder := self.group.on_rank_zero(directory.set_aside)):
            self.display.say(f"Starting anew. The earlier run is now in {folder}.")
        saved, damaged = self.group.on_rank_zero(directory.newest)
        if saved is not None:
            self._resume(directory, saved)
        self.group.on_rank_zero(lambda: directory.tidy(damaged))
        return saved

    def _check_repeat(self) -> None:
        """Without a directory, a run may go on with other data, but must not pass its results off as those of that."""
        if (last := self.learner._last_data) is not None and self.learner.epoch and self._is_finished():
            last.take(streams=True)
            self._accept(changed := self._data_changes(last.state_dict()), "the last fit")
            self._adopt(changed)

    def _data_changes(self, saved: dict[str, Any]) -> dict[str, str]:
        """Those that any process finds."""
        return {name: text for found in self.group.all_gather(self.data.changes(saved)) for name, text in found.items()}

    def _accept(self, changed: dict[str, str], since: str, expected: Iterable[str] = ()) -> None:
        if changed.keys() - {*self.learner._expected_changes, *expected} and not self.learner.accept_changes:
            hint = " (seed a random split or random data)" * ("loader.data" in changed)
            raise ResumeError(
                f"the settings have changed since {since}: {settings.listed(changed)}{hint}. "
                "Pass accept_changes=True to go on with the new ones, or resume=False to start anew"
            )

    def _adopt(self, changed: dict[str, str]) -> None:
        """Go on with changes. Figures that were measured before them are no standard for those to come."""
        progress = self.learner._progress
        if changed:
            self.display.say(f"Changed: {settings.listed(changed)}.")
        measured_on = "validation" if self.monitor.startswith("validation_") else "loader.data"
        is_incomparable = not changed.keys().isdisjoint(("validation", measured_on, "forward", "loss.value"))
        if is_incomparable:
            progress.best, progress.best_epoch = None, progress.epoch
        if is_incomparable or "patience" in changed:
            progress.is_stopped = False
        if changed.keys() & settings.FINGERPRINTED and not self._is_finished():
            progress.stage_start = progress.epoch
        if is_incomparable and progress.history and self._is_finished():
            last = {name: x for name, x in progress.history[-1].items() if not name.startswith("validation_")}
            progress.history[-1] = last | self._validate()

    def _resume(self, directory: RunDirectory, saved: dict[str, Any]) -> None:
        if differences := settings.changes(saved["weights"], self.weights):
            raise ResumeError(f"{directory.path} holds a different model: {settings.listed(differences, 3)}")
        changed, since = settings.changes(saved["settings"], self.settings), f"the run in {directory.path} was saved"
        own = saved["processes"][self.group.rank % len(saved["processes"])]
        # A script may call `fit` in stages, each with data of its own. When it is run again, the early ones are past.
        progress = Progress.from_state(saved)
        is_past = self.epochs <= progress.stage_start
        is_next_stage = 0 < self.learner.step == progress.step and self.epochs > progress.epoch
        expected = settings.FINGERPRINTED if is_next_stage and not progress.is_stopped else ()
        if "data" in own and "processes" not in changed and not is_past:
            changed |= self._data_changes(own["data"])
        self._accept(changed, since, expected)
        if missing := missing_from(saved, self.learner, changed):
            raise ResumeError(f"the checkpoint in {directory.path} lacks {missing[0]!r}")
        try:
            if not is_past:  # the stored batch is the first process's
                changed |= self.group.all_gather(self.forward.changes(saved))[0]
            self._accept(changed, since, expected)
            restore(self.learner, saved, changed)
            self.learner.model.load_state_dict(own["buffers"], strict=False)
        except ResumeError:
            raise
        except (RuntimeError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise ResumeError(f"the checkpoint in {directory.path} does not fit this Learner: {error}") from error
        set_random_state(self.loader, own["random"])
        if self.group.rank >= len(saved["processes"]):
            manual_seed((initial_seed() + self.group.rank) % 2**64)
        self.group.seed, self.unlogged = saved["order_seed"], saved["unlogged"]
        self.loader = shard(self.given, self.group, is_training=True)
        is_reordered = any(name.startswith(("loader", "processes")) for name in changed)
        if own["feed"] is not None and not is_reordered and self.learner.epoch < self.epochs:
            self.batches = Batches(self.loader, self.learner.epoch, own["feed"])
            self.totals.merge(own["tally"])
        self._adopt(changed | settings.changes({"epochs": saved["epochs"]}, {"epochs": self.epochs}))
        if not self._is_finished():
            self.display.say(f"Resuming {directory.path} at step {saved['step']}, in epoch {saved['epoch'] + 1}.")

    def _begin(self, stack: ExitStack, saved: dict[str, Any] | None) -> None:
        learner, directory = self.learner, self.directory
        learner.model.train()
        learner._step.prepare(self.group, is_new=saved is None)
        learner._last_data = self.data
        learner.optimizer.zero_grad()
        self.origin = perf_counter() - learner._progress.seconds
        if directory is not None:
            description = {"lamina": __version__, "epochs": self.epochs, "settings": self.settings}
            self.group.on_rank_zero(lambda: directory.describe(description))
        self.saved_at = perf_counter()
        if saved is None:
            self._save()
        if directory is not None and self.group.rank == 0:
            self.log = Log(directory.log, saved["log_size"] if saved else 0, learner.step, learner.tensorboard)
            stack.callback(self.log.close)
        count = count_of(self.loader)
        self.display.start(learner.step, count and math.ceil(count / learner.accumulate) * self.epochs)
        stack.callback(self.display.stop)
        self.hooks.start(stack)

    def _epoch(self) -> None:
        learner, group = self.learner, self.group
        batches = self.batches = self.batches or Batches(self.loader, learner.epoch)
        try:
            while not learner._progress.is_stopped and (taken := group.pad_batches(batches.take(learner.accumulate))):
                self._step(taken)
        except RuntimeError as error:  # a signal to the whole job also ends the loader's workers
            if isinstance(error, NonFiniteLoss) or not self.interruption.received or group.size > 1:
                raise
            raise _Interrupted from error
        figures = _pooled(learner, self.totals)
        if math.isnan(figures["loss"]):
            raise ValueError(f"fit: the loader gave no samples, or none with a label, in epoch {learner.epoch + 1}")
        group.broadcast_buffers(list(running_statistics(learner.model).values()))
        figures |= self._validate(self._check_alone)
        if self.directory is not None:
            self.data.take(streams=True)
        self._close_epoch(self._record("epoch", figures))

    def _validate(self, check: Callable[[], None] = lambda: None) -> dict[str, float]:
        found = {} if self.validation is None else evaluate(self.learner, self.validation, check)
        return {f"validation_{name}": value for name, value in found.items()}

    def _check_alone(self) -> None:
        """Several processes have to agree to stop, which they do at the next step."""
        if self.interruption.received and self.group.size == 1:
            raise _Interrupted

    def _step(self, batches: list[tuple[Any, bool]]) -> None:
        learner, group, total, whole = self.learner, self.group, 0.0, 0.0
        if self.directory is not None:
            self.forward.keep_first_batch(batches[0][0])
        for number, (batch, counts) in enumerate(batches, 1):
            outcome = learner._step.learn(batch, whole, counts, number == len(batches))
            loss, weight = outcome.loss.item(), outcome.weight()
            if counts:
                self.totals.add(loss, weight, outcome.output, outcome.target, outcome.ignored)
            if weight:  # a batch without labels has no loss
                total, whole = total + loss * weight, whole + weight
        now = perf_counter()
        total, whole, received, is_due = group.all_reduce(
            total, whole, self.interruption.received, now - self.saved_at >= learner.checkpoint_seconds
        )
        learner._progress.step += 1
        mean = total / whole if whole else math.nan
        if not math.isfinite(total):
            self._roll_back(f"the loss is {mean}")
        if whole:
            self._note(mean, now)
        if learner.schedule is not None and learner.schedule_every == "step":
            learner.schedule.step()
        if learner.callbacks:
            self.hooks.step(mean)
            learner._progress.is_stopped = any(group.all_reduce(learner._progress.is_stopped))
        if received:
            self.interruption.received = max(group.all_gather(self.interruption.received))
            raise _Interrupted
        if is_due:
            self._save()

    def _record(self, kind: str, figures: dict[str, float]) -> dict[str, Any]:
        learner = self.learner
        lr, seconds = learner.optimizer.param_groups[0].get("lr"), round(perf_counter() - self.origin, 3)
        place = {"kind": kind, "epoch": learner.epoch + 1, "step": learner.step}
        return place | figures | {"lr": settings.plain(lr), "seconds": seconds}

    def _note(self, loss: float, now: float) -> None:
        progress = self.learner._progress
        self.display.note(progress.step, progress.epoch + 1, loss, now)
        if self.log is not None:
            self.unlogged.append(loss)
            if progress.step % self.learner.log_every == 0:
                self.log.write(self._record("step", {"loss": sum(self.unlogged) / len(self.unlogged)}))
                self.unlogged.clear()

    def _close_epoch(self, record: dict[str, Any]) -> None:
        learner, progress, value = self.learner, self.learner._progress, record[self.monitor]
        progress.epoch += 1
        self.batches, self.totals = None, Totals(learner.metrics)
        metric = learner.metrics.get(self.monitor.removeprefix("validation_"))
        sign = -1 if metric is not None and metric.higher_is_better else 1
        if not math.isnan(value) and (progress.best is None or sign * value < sign * progress.best):
            progress.best, progress.best_epoch = value, progress.epoch
        if learner.schedule is not None and learner.schedule_every == "epoch":
            learner.schedule.step(*[value] * isinstance(learner.schedule, ReduceLROnPlateau))
        progress.history.append(record)
        self.hooks.epoch(record)
        self.display.say(describe(record, self.epochs))
        if learner.patience and progress.epoch - progress.best_epoch >= learner.patience:
            self.display.say(f"Stopping early: {self.monitor} has not improved since epoch {progress.best_epoch}.")
            learner.stop()
        progress.is_stopped = any(self.group.all_reduce(progress.is_stopped))
        if self.log is not None:
            self.log.write(record)
        self._save(is_best=progress.best_epoch == progress.epoch)

    def _save(self, is_best: bool = False) -> None:
        self.learner._progress.seconds = perf_counter() - self.origin
        state = state_of(self.learner)
        if (name := first_bad_weight(state["model"])) is not None:
            self._roll_back(f"{name} holds NaN")
        if (directory := self.directory) is None:
            self.last_good = copy.deepcopy(state)
        else:
            position = self.batches and self.batches.state_dict()
            own = {"random": random_state(self.loader), "feed": position, "tally": self.totals.state_dict()}
            own["data"] = self.data.state_dict()
            own["buffers"] = running_statistics(self.learner.model) if self.group.rank else {}
            state |= {"processes": self.group.all_gather(own), "epochs": self.epochs, "settings": self.settings}
            state |= {"weights": self.weights, "order_seed": self.group.seed, "behaviour": self.forward.state_dict()}
            state |= {"log_size": self.log.size if self.log else 0, "unlogged": self.unlogged}
            self.group.on_rank_zero(lambda: directory.write(state, is_best))
        self.saved_at = perf_counter()

    def _roll_back(self, what: str) -> None:
        """The update has been made by now, so the model goes back to the last checkpoint."""
        message, step = f"{what} at step {self.learner.step}, in epoch {self.learner.epoch + 1}", self.learner.step
        if good := self.last_good if self.directory is None else self.group.on_rank_zero(self.directory.newest)[0]:
            restore(self.learner, good, {})
            message += f". The model and the optimizer are back at step {good['step']}, the last that was saved"
        error = NonFiniteLoss(message)
        error.step = step
        raise error
