"""What a model computes from a batch. That tells a changed `forward` from the same one, however its code is written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeAlias

from lamina.autodiff.grad_mode import no_grad
from lamina.core.host import Array
from lamina.core.tensor import Tensor
from lamina.nn.module import Module
from lamina.quant import QuantizedMatrix
from lamina.train.feed import seeded
from lamina.train.loaders import Profile
from lamina.train.progress import statistics_of
from lamina.train.step import Step
from lamina.train.summaries import differ, summarize, table_of
from lamina.transforms.nesting import map_tensors, tensors_in

# For each layer's name, some of its attributes.
Attributes: TypeAlias = Mapping[str, Mapping[str, Any]]

_TOLERANCE, _ROUGH_TOLERANCE = 2e-3, 5e-2
# A small loss is a difference of larger numbers, and has their rounding.
_LOSS_FLOOR = 1e-2
_MOST_READINGS, _MOST_NUMBERS = 8, 1 << 16


def copied(batch: Any) -> Any:
    return map_tensors(batch, lambda x: x.detach().clone())


def storable(value: Any) -> Any:
    """A subclass of `Tensor` would not load without running code."""
    return value.as_subclass(Tensor).detach().clone() if isinstance(value, Tensor) else value


def attributes_of(model: Module) -> Attributes:
    return {name: dict(vars(layer)) for name, layer in model.named_modules()}


def drift_since(start: Attributes, model: Module) -> Attributes:
    """The plain attributes that training has set, as a callback may a temperature. No state dict has them."""

    def has_drifted(layer: str, name: str, value: Any) -> bool:
        is_small_tensor = isinstance(value, Tensor) and value.numel() <= 16 * _MOST_NUMBERS
        is_plain = type(value) in (bool, int, float, str) or is_small_tensor
        return is_plain and name not in ("training", "_is_intercepted") and value is not start.get(layer, {}).get(name)

    found = {
        layer: {name: storable(value) for name, value in own.items() if has_drifted(layer, name, value)}
        for layer, own in attributes_of(model).items()
    }
    return {layer: own for layer, own in found.items() if own}


@contextmanager
def keeping(tensors: list[Tensor]) -> Iterator[None]:
    """Give some tensors their values back after the block."""
    values = copied(tensors)
    try:
        yield
    finally:
        with no_grad():
            for x, value in zip(tensors, values):
                x.copy_(value)


@contextmanager
def _on_trial(model: Module, attributes: Attributes, device: Any) -> Iterator[None]:
    """Eval mode with some attributes set. Whatever `forward` keeps in the model is gone afterwards."""
    layers = dict(model.named_modules())
    tables = [(table, dict(table)) for layer in layers.values() for table in (layer._buffers, vars(layer))]
    buffers = {x: (x._storage.writes, x.detach().clone()) for x in statistics_of(model).values()}
    try:
        model.eval()
        for name in attributes.keys() & layers.keys():
            vars(layers[name]).update(map_tensors(dict(attributes[name]), lambda x: x.to(device)))
        yield
    finally:
        for table, contents in tables:
            dict.clear(table)
            dict.update(table, contents)
        for x, (writes, value) in buffers.items():
            if x._storage.writes != writes:
                x.detach().copy_(value)


def _is_rough(step: Step) -> bool:
    """Whether it rounds to fewer bits than float32 has."""
    is_quantized = any(isinstance(layer, QuantizedMatrix) for layer in step.model.modules())
    return is_quantized or bool(step.mixed_precision) or any(x.dtype.itemsize < 4 for x in step.model.parameters())


def _thinned(output: Any) -> list[Tensor]:
    """Rounding can change an integer, such as a choice of class, so only floats are compared."""
    floats = [x.detach().flatten() for x in tensors_in(output) if x.dtype.is_differentiable]
    return [x[:: x.numel() // _MOST_NUMBERS | 1].clone() for x in floats]


def _reading(step: Step, batch: Any, attributes: Attributes, seed: int) -> dict[str, Array]:
    outputs, found = list[Any](), dict[str, Any]()
    with (
        _on_trial(step.model, attributes, step.device),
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


def behaviour_of(step: Step, batch: Any, attributes: Attributes) -> Profile:
    """Tables of the model's outputs and of the loss, in eval mode. If they are random, they are read several times."""
    readings, profile = [_reading(step, batch, attributes, 0)], {}
    for seed in range(1, _MOST_READINGS):
        readings.append(_reading(step, batch, attributes, seed))
        profile = {name: table_of([[x[name] for x in readings if name in x]]) for name in readings[0]}
        if not any(differ(table[:1], table[1:2]) for table in profile.values() if len(table) > 1):
            break
    return profile
