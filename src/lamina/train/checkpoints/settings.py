"""A run's configuration as plain values, and what has changed in it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from lamina.core.dtypes import dtype
from lamina.core.tensor import Tensor
from lamina.nn.module import Module
from lamina.train.learner.batches import count_of

# What a schedule counts, as against what it was told.
_PROGRESS = {"last_epoch", "base_lrs", "best", "num_bad_epochs", "cooldown_counter", "optimizer", "T_cur", "T_i"}
# What is compared by its fingerprints, and how a change in it is told.
FINGERPRINTED = {
    "loader.data": "the training data is not the same",
    "validation": "the validation set is not the same",
    "forward": "the model's forward gives other results from the same weights and batch",
    "loss.value": "the loss gives another value from the same weights and batch",
}


def plain(value: Any) -> Any:
    """A value as JSON has it. Of a function, or an object that JSON lacks, only the name is kept."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range | set):
        return [plain(item) for item in (sorted(value, key=repr) if isinstance(value, set) else value)]
    if isinstance(value, partial):
        return [plain(value.func), plain(value.args), plain(value.keywords)]
    if isinstance(value, os.PathLike | dtype):
        return value.name if isinstance(value, dtype) else os.fspath(value)
    return getattr(value, "__name__", type(value).__name__)


def _options(prefix: str, owner: Any) -> dict[str, Any]:
    """An object's class and its public attributes."""
    if owner is None or hasattr(owner, "__name__"):
        return {prefix: plain(owner)}
    options = {name: x for name, x in vars(owner).items() if name[0] != "_" and name not in (*_PROGRESS, "training")}
    return {prefix: plain(owner)} | {f"{prefix}.{name}": plain(x) for name, x in options.items()}


def of_learner(model: Module, optimizer: Any, schedule: Any, loss: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    layers = {f"model.{name}".rstrip("."): layer for name, layer in model.named_modules()}
    settings = {name: f"{layer._get_name()}({layer.extra_repr()})" for name, layer in layers.items()}
    settings["optimizer"] = plain(optimizer)
    for number, group in enumerate(optimizer.param_groups):
        shapes = [x.shape for x in group["params"] if x.requires_grad]
        values = {name: x for name, x in group.items() if name not in ("params", "param_names", "initial_lr")}
        values |= {"lr": group.get("initial_lr", group.get("lr")), "trained": sum(x.numel() for x in shapes)}
        settings |= {f"optimizer.{number}.{name}": plain(x) for name, x in values.items()}
    return settings | _options("schedule", schedule) | _options("loss", loss) | plain(options)


def of_loader(loader: Any) -> dict[str, Any]:
    dataset = getattr(loader, "dataset", None)
    return {
        "loader.batches": count_of(loader),
        "loader.samples": count_of(dataset),
        **{f"loader.{name}": plain(getattr(loader, name, None)) for name in ("batch_size", "sampler", "drop_last")},
    }


def weights_of(model: Module) -> dict[str, str]:
    """What makes a model the same as another: the name, dtype and shape of each tensor."""
    state = model.state_dict()
    return {name: f"{x.dtype.name}{list(x.shape)}" for name, x in state.items() if isinstance(x, Tensor)}


def changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, str]:
    """A sentence for each setting that differs."""
    differing = [name for name in {**old, **new} if repr(old.get(name)) != repr(new.get(name))]
    return {name: f"{name} was {old.get(name)!r} and is now {new.get(name)!r}" for name in differing}


def listed(sentences: Mapping[str, str], most: int = 8) -> str:
    more = f"; and {len(sentences) - most} more" if len(sentences) > most else ""
    return "; ".join(list(sentences.values())[:most]) + more
