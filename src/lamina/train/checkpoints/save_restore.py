"""Saving a Learner's state into a checkpoint's dictionary, and restoring it from one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lamina.compiler import tuning
from lamina.core.tensor import Tensor
from lamina.nn.module import Module
from lamina.optim.lr_scheduler import ReduceLROnPlateau
from lamina.quant import QuantizedMatrix
from lamina.train.learner.state import LearnerState, Progress


def _stateful(learner: LearnerState) -> dict[str, Any]:
    callbacks = {f"callback {n} {type(x).__name__}": x for n, x in enumerate(learner.callbacks)}
    parts = {"optimizer": learner.optimizer, "schedule": learner.schedule, "scaler": learner._step.scaler} | callbacks
    return {name: part for name, part in parts.items() if hasattr(part, "state_dict")}


def saved_weights(learner: LearnerState) -> dict[str, Any]:
    state = learner.model.state_dict()
    if not learner.save_frozen:
        frozen = _quantized_weights(learner.model) | {x for x in learner.model.parameters() if not x.requires_grad}
        for name, x in learner.model.state_dict(keep_vars=True).items():
            if isinstance(x, Tensor) and x in frozen:
                state.pop(name, None)
    return state


def outside_parameters(learner: LearnerState) -> list[Tensor]:
    """What the optimizer trains beside the model, such as a loss's temperature."""
    inside = set(learner.model.parameters())
    return [x.detach() for group in learner.optimizer.param_groups for x in group["params"] if x not in inside]


def load_weights(learner: LearnerState, state: Mapping[str, Any]) -> None:
    learner.model.load_state_dict(state["model"], strict=False)
    own, saved = outside_parameters(learner), state.get("outside", [])
    if [x.shape for x in own] == [x.shape for x in saved]:  # otherwise the optimizer has changed, or the file is old
        for x, value in zip(own, saved):
            x.copy_(value)


def first_bad_weight(weights: Mapping[str, Any]) -> str | None:
    """A gradient can be NaN while its loss is finite. Infinities are left alone, since masks hold them."""
    floats = ((name, x) for name, x in weights.items() if isinstance(x, Tensor) and x.dtype.is_differentiable)
    return next((name for name, x in floats if x.isnan().any()), None)


def state_of(learner: LearnerState) -> dict[str, Any]:
    """What all processes have in common."""
    parts = {name: part.state_dict() for name, part in _stateful(learner).items()}
    weights = {"model": saved_weights(learner), "outside": outside_parameters(learner)}
    return {**vars(learner._progress), **weights, **parts, "tuning": dict(tuning.record)}


def missing_from(state: Mapping[str, Any], learner: LearnerState, changed: Mapping[str, str]) -> list[str]:
    """What `restore` would pass over in silence. Weights may be left out only if they are, or may have been, frozen."""
    frozen = {name for name, x in learner.model.named_parameters(remove_duplicate=False) if not x.requires_grad}
    missing = [name for name in state["weights"] if name not in state["model"] and name not in frozen]
    is_unscheduled = "schedule" in _stateful(learner) and "schedule" not in state and "schedule" not in changed
    return (missing if learner.save_frozen and not changed else []) + ["schedule"] * is_unscheduled


def restore(learner: LearnerState, state: Mapping[str, Any], changed: Mapping[str, str]) -> None:
    """Go back to a state. Where a setting has `changed`, the new one holds."""
    load_weights(learner, state)
    learner._progress = Progress.from_state(state)
    tuning.adopt(state["tuning"])
    parts, groups = _stateful(learner), learner.optimizer.param_groups
    if any(name == "optimizer" or name.endswith(".trained") for name in changed):
        del parts["optimizer"]
    is_rescheduled = any(name.startswith(("schedule", "optimizer")) for name in changed)
    if is_rescheduled:
        parts.pop("schedule", None)
    fresh = [{name: x for name, x in group.items() if name != "params"} for group in groups]
    for name, part in parts.items():
        if name in state:
            part.load_state_dict(state[name])
    if is_rescheduled:
        for group, values in zip(learner.optimizer.param_groups, fresh):
            group.update(values)
        _catch_up(learner)


def _catch_up(learner: LearnerState) -> None:
    """Take a new schedule through the steps that the run has had."""
    schedule, progress = learner.schedule, learner._progress
    if isinstance(schedule, ReduceLROnPlateau):
        for record in progress.history:
            schedule.step(record.get(learner.monitor or "validation_loss", record["loss"]))
    elif schedule is not None:
        for _ in range((progress.step if learner.schedule_every == "step" else progress.epoch) - schedule.last_epoch):
            schedule.step()


def _quantized_weights(model: Module) -> set[Tensor]:
    return {layer.packed for layer in model.modules() if isinstance(layer, QuantizedMatrix)}


def running_statistics(model: Module) -> dict[str, Tensor]:
    """The buffers that training may change, which quantized weights are not."""
    constant = _quantized_weights(model)
    return {name: x for name, x in model.named_buffers() if x not in constant}
