"""Measuring what reaches a model's layers on a few batches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from lamina.autodiff.grad_mode import no_grad
from lamina.core.memory.numpy_views import as_array
from lamina.core.tensor import Tensor
from lamina.nn import Module
from lamina.quant.int8 import Ranges


def input_ranges(module: Module, layers: Mapping[str, Module], batches: Iterable[Any]) -> dict[Tensor, Ranges]:
    """By weight, for those of the layers that ran. A batch is the module's argument, a tuple of them, or a dict."""
    found: dict[Tensor, Ranges] = {}

    def measure(name: str, layer: Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        (x,), weight = arguments or keywords.values(), layer.weight
        if not isinstance(x, Tensor):
            raise TypeError(
                f"quantize: in calibration, {name or 'the layer'} was given a {type(x).__name__}; "
                "a batch is the module's argument, a tuple of them, or a dict"
            )
        if not x.numel():
            return
        rows = x.float().movedim(1 - weight.ndim, -1).reshape(-1, weight.shape[1])
        low, high = as_array(rows.amin(0)), as_array(rows.amax(0))
        if not np.isfinite([low, high]).all():
            raise ValueError(f"quantize: in calibration, the input of {name or 'the layer'} is not finite")
        earlier = found.get(weight, Ranges(low, high))
        found[weight] = Ranges(np.minimum(low, earlier.low), np.maximum(high, earlier.high))

    if isinstance(batches, Tensor | Mapping):
        raise TypeError("quantize: calibration takes a list of batches; put this one in a list")
    with ExitStack() as undo, no_grad():
        for each in module.modules():  # so that a batch norm's statistics stay as they are
            undo.callback(setattr, each, "training", each.training)
            each.training = False
        for name, layer in layers.items():
            undo.enter_context(layer.register_forward_pre_hook(partial(measure, name), with_kwargs=True))
        for batch in batches:
            module(**batch) if isinstance(batch, Mapping) else module(*batch if isinstance(batch, tuple) else [batch])
    if layers and not found:
        raise ValueError("quantize: calibration reached no layer; give it at least one batch")
    # Zeros say nothing of an input's size, and a range of none would clip all of it away.
    return {weight: ranges for weight, ranges in found.items() if np.any(ranges)}
