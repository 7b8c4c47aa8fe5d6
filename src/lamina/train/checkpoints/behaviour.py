"""What a model computes from a batch. That tells a changed `forward` from the same one, however its code is written."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from lamina.autodiff.grad_mode import no_grad
from lamina.core.memory.numpy_views import Array
from lamina.core.tensor import Tensor
from lamina.quant import QuantizedMatrix
from lamina.train.checkpoints.attributes import Attributes, on_trial
from lamina.train.checkpoints.summaries import differ, summarize, table_of
from lamina.train.learner.batches import seeded
from lamina.train.learner.loaders import Profile
from lamina.train.learner.step import TrainingStep
from lamina.transforms.pytree import map_tensors, tensors_in

_TOLERANCE, _ROUGH_TOLERANCE = 2e-3, 5e-2
# A small loss is a difference of larger numbers, and has their rounding.
_LOSS_FLOOR = 1e-2
_MOST_READINGS, _MOST_NUMBERS = 8, 1 << 16


def copied(batch: Any) -> Any:
    return map_tensors(batch, lambda x: x.detach().clone())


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


def _is_rough(step: TrainingStep) -> bool:
    """Whether it rounds to fewer bits than float32 has."""
    is_quantized = any(isinstance(layer, QuantizedMatrix) for layer in step.model.modules())
    return is_quantized or bool(step.mixed_precision) or any(x.dtype.itemsize < 4 for x in step.model.parameters())


def _thinned(output: Any) -> list[Tensor]:
    """Rounding can change an integer, such as a choice of class, so only floats are compared."""
    floats = [x.detach().flatten() for x in tensors_in(output) if x.dtype.is_differentiable]
    return [x[:: x.numel() // _MOST_NUMBERS | 1].clone() for x in floats]


def _reading(step: TrainingStep, batch: Any, attributes: Attributes, seed: int) -> dict[str, Array]:
    outputs, found = list[Any](), dict[str, Any]()
    with (
        on_trial(step, attributes),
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


def behaviour_of(step: TrainingStep, batch: Any, attributes: Attributes) -> Profile:
    """Tables of the model's outputs and of the loss, in eval mode. If they are random, they are read several times."""
    readings, profile = [_reading(step, batch, attributes, 0)], {}
    for seed in range(1, _MOST_READINGS):
        readings.append(_reading(step, batch, attributes, seed))
        profile = {name: table_of([[x[name] for x in readings if name in x]]) for name in readings[0]}
        if not any(differ(table[:1], table[1:2]) for table in profile.values() if len(table) > 1):
            break
    return profile
