"""What a model or a loss keeps outside the checkpoint's weights, such as a hidden state or a temperature.

Training may change it, and a resumed program starts with it anew. So `forward` can be compared only with it put back.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from lamina.core.tensor import Tensor
from lamina.nn.module import Module
from lamina.nn.parameter import Parameter
from lamina.train.checkpoints.progress import statistics_of
from lamina.train.learner.step import TrainingStep
from lamina.transforms.pytree import map_tensors

# For each layer's name, some of its attributes.
Attributes: TypeAlias = dict[str, dict[str, Any]]

_OF_EVERY_MODULE = {*vars(Module()), "_is_intercepted"}
_MOST_NUMBERS, _MOST_ITEMS, _DEEPEST = 1 << 20, 1024, 4


def storable(value: Any) -> Any:
    """A copy that loads without running code, as NumPy's scalars and subclasses of `Tensor` do not."""
    if type(value) is dict:
        return {storable(key): storable(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(storable, value))
    if isinstance(value, Tensor):
        return value.as_subclass(Tensor).detach().clone()
    return value.item() if isinstance(value, np.generic) else value


def _size(value: Any, depth: int = 0) -> float:
    """How many numbers it has. Infinite if it is anything but plain data."""
    if type(value) in (list, tuple, dict) and len(value) <= _MOST_ITEMS and depth < _DEEPEST:
        return sum(_size(part, depth + 1) for part in ([*value, *value.values()] if type(value) is dict else value))
    if isinstance(value, Tensor) and not isinstance(value, Parameter):
        return math.inf if value.is_meta else value.numel()
    return 1 if type(value) in (bool, int, float, str, type(None)) or isinstance(value, np.number) else math.inf


def _are_equal(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if isinstance(a, Tensor):
        return (a.dtype, a.device) == (b.dtype, b.device) and a.equal(b)
    if isinstance(a, dict):
        return _are_equal(list(a.items()), list(b.items()))
    return len(a) == len(b) and all(map(_are_equal, a, b)) if isinstance(a, list | tuple) else bool(a == b)


def _loss_layers(step: TrainingStep) -> dict[str, Module]:
    return dict(step.loss.named_modules(prefix="(loss)")) if isinstance(step.loss, Module) else {}


def _layers(step: TrainingStep) -> dict[str, Module]:
    return _loss_layers(step) | dict(step.model.named_modules())


def attributes_of(step: TrainingStep) -> Attributes:
    """Copies of those that are plain and small."""
    of_loss, found = _loss_layers(step), {}
    for path, layer in _layers(step).items():
        saved = () if path in of_loss else layer._buffers.keys() - layer._non_persistent_buffers_set
        found[path] = {
            name: storable(value)
            for name, value in {**vars(layer), **layer._buffers}.items()
            if name not in _OF_EVERY_MODULE and name not in saved and _size(value) <= _MOST_NUMBERS
        }
    return found


def drift_since(start: Attributes, step: TrainingStep) -> Attributes:
    """Those that are no longer as they were."""
    found: Attributes = {}
    for path, own in attributes_of(step).items():
        for name, value in own.items():
            if not _are_equal(value, start.get(path, {}).get(name, ...)):
                found.setdefault(path, {})[name] = value
    return found


@contextmanager
def on_trial(step: TrainingStep, attributes: Mapping[str, Mapping[str, Any]]) -> Iterator[None]:
    """Eval mode with some attributes set. Whatever `forward` keeps in the model or the loss is gone afterwards."""
    layers = _layers(step)
    tables = [(table, dict(table)) for layer in layers.values() for table in (layer._buffers, vars(layer))]
    buffers = {x: (x._storage.writes, x.detach().clone()) for x in statistics_of(step.model).values()}
    try:
        step.model.eval()
        for path in attributes.keys() & layers.keys():
            own = storable(dict(attributes[path]))
            vars(layers[path]).update(map_tensors(own, lambda x: x.to(step.device)))
        yield
    finally:
        for table, contents in tables:
            dict.clear(table)
            dict.update(table, contents)
        for x, (writes, value) in buffers.items():
            if x._storage.writes != writes:
                x.detach().copy_(value)
