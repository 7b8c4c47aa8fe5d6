"""Fingerprints of what a model computes from a batch. They tell a changed `forward` from one that was only rewritten.

A model or a loss may keep attributes outside the checkpoint's weights, such as a hidden state or a temperature.
Training may change them, and a resumed program starts with them anew, so they are put back for the comparison.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

import numpy as np

from lamina.autodiff.grad_mode import no_grad
from lamina.core.memory.numpy_views import Array
from lamina.core.recording.undo import Copies, set_items
from lamina.core.tensor import Tensor
from lamina.nn.module import Module
from lamina.nn.parameter import Parameter
from lamina.quant import QuantizedMatrix
from lamina.train.checkpoints.fingerprints import Fingerprints, differ, fingerprint_of, summarize
from lamina.train.checkpoints.schema import storable
from lamina.train.learner.batches import seeded
from lamina.train.learner.buffers import running_statistics
from lamina.train.learner.step import TrainingStep
from lamina.transforms.pytree import map_tensors, tensors_in

# For each layer's name, some of its attributes.
Attributes: TypeAlias = dict[str, dict[str, Any]]

_OF_EVERY_MODULE = {*vars(Module()), "_is_intercepted"}
_MOST_NUMBERS, _MOST_ITEMS, _DEEPEST = 1 << 20, 1024, 4
_TOLERANCE, _ROUGH_TOLERANCE = 2e-3, 5e-2
# A small loss is a difference of larger numbers, and has their rounding.
_LOSS_FLOOR = 1e-2
_MOST_REPEATS, _MOST_OUTPUTS = 8, 1 << 16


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
            name: storable(value, copies=True)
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


def copied(batch: Any) -> Any:
    return map_tensors(batch, lambda x: x.detach().clone())


@contextmanager
def restoring(tensors: Iterable[Tensor], mappings: Iterable[dict[str, Any]] = ()) -> Iterator[None]:
    """Give some tensors their values back after the block, and some dictionaries their items."""
    values = [(x, x._storage.writes, x.detach().clone()) for x in tensors]
    items: Copies = [(mapping, dict(mapping)) for mapping in mappings]
    try:
        yield
    finally:
        set_items(items)
        for x, writes, value in values:
            if x._storage.writes != writes:
                x.detach().copy_(value)


@contextmanager
def _eval_with(step: TrainingStep, attributes: Attributes) -> Iterator[None]:
    """Eval mode with some attributes set. Whatever `forward` keeps in the model or the loss is gone afterwards."""
    layers = _layers(step)
    # A write to `_buffers` also sets an attribute, so `vars` is restored after it.
    members = [table for layer in layers.values() for table in (layer._buffers, vars(layer))]
    with restoring(running_statistics(step.model).values(), members):
        step.model.eval()
        for path in attributes.keys() & layers.keys():
            own = storable(dict(attributes[path]), copies=True)
            vars(layers[path]).update(map_tensors(own, lambda x: x.to(step.device)))
        yield


def _is_rough(step: TrainingStep) -> bool:
    """Whether it rounds to fewer bits than float32 has."""
    is_quantized = any(isinstance(layer, QuantizedMatrix) for layer in step.model.modules())
    return is_quantized or bool(step.mixed_precision) or any(x.dtype.itemsize < 4 for x in step.model.parameters())


def _thinned(output: Any) -> list[Tensor]:
    """Rounding can change an integer, such as a choice of class, so only floats are compared."""
    floats = [x.detach().flatten() for x in tensors_in(output) if x.dtype.is_differentiable]
    return [x[:: x.numel() // _MOST_OUTPUTS | 1].clone() for x in floats]


def _run_once(step: TrainingStep, batch: Any, attributes: Attributes, seed: int) -> dict[str, Array]:
    outputs, found = list[Any](), dict[str, Any]()
    with (
        _eval_with(step, attributes),
        seeded(None, seed),
        no_grad(),
        step.model.register_forward_hook(lambda *call: outputs.extend(_thinned(call[-1]))),
        suppress(Exception),  # some models have no loss in eval mode, and their outputs are enough
    ):
        found["loss"] = step.forward(copied(batch)).loss
    if outputs or found:  # a `batch_loss` may use the model's parts without calling it
        found["forward"] = outputs or found.pop("loss")
    tolerance = _ROUGH_TOLERANCE if _is_rough(step) else _TOLERANCE
    return {name: summarize(value, tolerance, _LOSS_FLOOR) for name, value in found.items()}


def fingerprint_model(step: TrainingStep, batch: Any, attributes: Attributes) -> Fingerprints:
    """Those of the model's outputs and of the loss, in eval mode. If these are random, it runs several times."""
    repeats, fingerprints = [_run_once(step, batch, attributes, 0)], {}
    for seed in range(1, _MOST_REPEATS):
        repeats.append(_run_once(step, batch, attributes, seed))
        fingerprints = {name: fingerprint_of([[x[name] for x in repeats if name in x]]) for name in repeats[0]}
        if not any(differ(x[:1], x[1:2]) for x in fingerprints.values() if len(x) > 1):
            break
    return fingerprints
