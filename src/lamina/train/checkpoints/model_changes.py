"""Noticing that `forward` or the loss is not the one that saved a run, by what it computes and not by its code.

A model or a loss may keep attributes outside the checkpoint's weights, such as a hidden state or a temperature.
Training may change them, and a resumed program starts with them anew, so they are put back for the comparison.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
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
from lamina.train.checkpoints.data_changes import DataChangeDetector
from lamina.train.checkpoints.fingerprints import Fingerprints, differ, fingerprint_of, summarize
from lamina.train.checkpoints.save_restore import load_weights, outside_parameters, running_statistics
from lamina.train.checkpoints.schema import is_storable, storable
from lamina.train.checkpoints.settings import FINGERPRINTED
from lamina.train.learner.batches import is_stream, seeded
from lamina.train.learner.state import LearnerState, Progress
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


def _attributes_of(step: TrainingStep) -> Attributes:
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


def _drift_since(start: Attributes, step: TrainingStep) -> Attributes:
    """Those that are no longer as they were."""
    found: Attributes = {}
    for path, own in _attributes_of(step).items():
        for name, value in own.items():
            if not _are_equal(value, start.get(path, {}).get(name, ...)):
                found.setdefault(path, {})[name] = value
    return found


def _copied(batch: Any) -> Any:
    return map_tensors(batch, lambda x: x.detach().clone())


@contextmanager
def _restoring(tensors: Iterable[Tensor], mappings: Iterable[dict[str, Any]] = ()) -> Iterator[None]:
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
    with _restoring(running_statistics(step.model).values(), members):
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
        found["loss"] = step.forward(_copied(batch)).loss
    if outputs or found:  # a `batch_loss` may use the model's parts without calling it
        found["forward"] = outputs or found.pop("loss")
    tolerance = _ROUGH_TOLERANCE if _is_rough(step) else _TOLERANCE
    return {name: summarize(value, tolerance, _LOSS_FLOOR) for name, value in found.items()}


def _fingerprint_model(step: TrainingStep, batch: Any, attributes: Attributes) -> Fingerprints:
    """Those of the model's outputs and of the loss, in eval mode. If these are random, it runs several times."""
    repeats, fingerprints = [_run_once(step, batch, attributes, 0)], {}
    for seed in range(1, _MOST_REPEATS):
        repeats.append(_run_once(step, batch, attributes, seed))
        fingerprints = {name: fingerprint_of([[x[name] for x in repeats if name in x]]) for name in repeats[0]}
        if not any(differ(x[:1], x[1:2]) for x in fingerprints.values() if len(x) > 1):
            break
    return fingerprints


def _tensors(batch: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(batch, lambda x: found.append(storable(x, copies=True)) or x)  # type: ignore[func-returns-value]
    return found


class ModelChangeDetector:
    """Keeps the batch that the model's fingerprints are taken on, for the checkpoints of one `fit`."""

    def __init__(self, learner: LearnerState, data: DataChangeDetector) -> None:
        self.learner, self.data = learner, data
        self.attributes = {} if learner.directory is None else _attributes_of(learner._step)
        self.batch: Any = None

    def keep_first_batch(self, batch: Any) -> None:
        if self.batch is None:
            self.batch = _copied(batch)

    def state_dict(self) -> dict[str, Any] | None:
        """A batch, and what the model makes of it now. Of a batch of the program's own classes, only the tensors."""
        if self.batch is None:
            return None
        drift = _drift_since(self.attributes, self.learner._step)
        return {
            "batch": self.batch if (is_whole := is_storable(self.batch)) else None,
            "tensors": [] if is_whole else _tensors(self.batch),
            "summary": fingerprint_of([[summarize(self.batch)]]),
            "attributes": drift,
            "results": _fingerprint_model(self.learner._step, self.batch, drift),
        }

    def _stored_batch(self, stored: Mapping[str, Any]) -> Any:
        """The batch itself, or a new one with its tensors. None if that differs in some other way."""
        if stored["batch"] is not None or hasattr(loader := self.data.loaders["loader.data"], "__next__"):
            return stored["batch"]
        if is_stream(loader) and not self.data.taken.get("loader.data"):
            return None
        with seeded(loader, 0):
            fresh, tensors = next(iter(loader), None), iter(stored["tensors"])
        batch = map_tensors(fresh, lambda x: next(tensors, x).to(x.device))
        return None if differ(stored["summary"], fingerprint_of([[summarize(batch)]])) else batch

    def changes(self, saved: Mapping[str, Any]) -> dict[str, str]:
        """Try a checkpoint's weights on its batch. The model has its own weights again afterwards."""
        learner, stored = self.learner, saved.get("behaviour")
        if stored is None or (batch := self._stored_batch(stored)) is None:
            return {}
        # Callbacks may change a loss as the run goes, in ways that cannot be seen.
        old = {name: x for name, x in stored["results"].items() if name == "forward" or not learner.callbacks}
        weights = [x for name, x in learner.model.state_dict().items() if name in saved["model"]]
        # What an earlier `fit` has set still differs from what a new process has.
        for path, names in stored["attributes"].items():
            self.attributes[path] = {name: x for name, x in self.attributes.get(path, {}).items() if name not in names}
        # An attribute may go with state that is not saved, such as the length of a cache, so it is tried without too.
        trials: list[Attributes] = [stored["attributes"], {}] if stored["attributes"] else [{}]
        progress, learner._progress = learner._progress, Progress.from_state(saved)
        try:
            with _restoring([x for x in weights if isinstance(x, Tensor)] + outside_parameters(learner)):
                load_weights(learner, saved)
                for attributes in trials:
                    new = _fingerprint_model(learner._step, batch, attributes)
                    if not (changed := [name for name in old if name not in new or differ(old[name], new[name])]):
                        self.batch = batch
                        return {}
        finally:
            learner._progress = progress
        name = "forward" if "forward" in changed else "loss.value"
        return {name: FINGERPRINTED[name]}
