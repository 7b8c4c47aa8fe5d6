"""One step of training: from some batches to an update."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from lamina.autodiff.grad_mode import no_grad
from lamina.core import dtypes
from lamina.core.device import device as Device
from lamina.core.tensor import Tensor
from lamina.nn.module import Module
from lamina.nn.utils import clip_grad_norm_
from lamina.optim.grad_scaler import GradScaler
from lamina.optim.optimizer import Optimizer
from lamina.transforms.autocast import autocast
from lamina.transforms.compile import compile
from lamina.transforms.nesting import map_tensors, tensors_in

_TARGET_KEYS = "target", "labels", "label"
_AS_IT_IS = nullcontext()


class Outcome(NamedTuple):
    """What one batch gave. The output is kept only if there are metrics."""

    loss: Tensor
    output: Any
    target: Any


def length_of(batch: Any) -> int:
    """How many samples a batch has: the length of its first tensor."""
    first = batch[0] if type(batch) in (list, tuple) and batch else batch
    if not isinstance(first, Tensor):
        first = next(tensors_in(batch), None)
    return first._spec.shape[0] if first is not None and first._spec.shape else 1


def _call(model: Module, inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return model(**inputs)
    return model(*inputs) if isinstance(inputs, tuple | list) else model(inputs)


def _inputs_and_target(batch: Any) -> tuple[Any, Any]:
    if isinstance(batch, tuple | list) and len(batch) > 1:
        return batch[:-1], batch[-1]
    for key in _TARGET_KEYS if isinstance(batch, Mapping) else ():
        if key in batch:
            return {name: value for name, value in batch.items() if name != key}, batch[key]
    raise TypeError(
        f"with loss=, a batch must be (inputs..., target) or a dict with a key among {_TARGET_KEYS}, and this is a "
        f"{type(batch).__name__}; for any other batch, pass batch_loss=lambda model, batch: ..."
    )


def _own_loss(model: Module, batch: Any) -> Any:
    result = _call(model, batch)
    return result["loss"] if isinstance(result, Mapping) and "loss" in result else getattr(result, "loss", result)


@dataclass
class Step:
    """`learn` and `judge`, compiled if asked. The fields are the Learner's options of the same names."""

    model: Module
    optimizer: Optimizer
    loss: Callable[[Any, Any], Tensor] | None
    batch_loss: Callable[[Any, Any], Any] | None
    clip_norm: float | None
    mixed_precision: dtypes.dtype | None
    compile: bool | str
    keeps_outputs: bool

    def __post_init__(self) -> None:
        self.parameters = [x for group in self.optimizer.param_groups for x in group["params"]]
        self.scaler = GradScaler(self.device.type) if self.mixed_precision is dtypes.float16 else None
        self.average_gradients: Callable[[], None] = lambda: None  # over the processes, once they have joined
        mode = self.compile if isinstance(self.compile, str) else None
        self.learn = compile(self._learn, mode=mode, disable=not self.compile)
        self.judge = compile(self._judge, mode=mode, disable=not self.compile)

    @property
    def device(self) -> Device:
        return self.parameters[0].device

    def _forward(self, batch: Any) -> Outcome:
        if (device := self.device).type != "cpu":
            batch = map_tensors(batch, lambda x: x.to(device))
        with autocast(device.type, self.mixed_precision) if self.mixed_precision else _AS_IT_IS:
            if self.loss is None:
                result = (self.batch_loss or _own_loss)(self.model, batch)
                loss, output, target = result if self.batch_loss and type(result) is tuple else (result, None, None)
            else:
                inputs, target = _inputs_and_target(batch)
                output = _call(self.model, inputs)
                loss = self.loss(output, target)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise TypeError(f"the loss must be a tensor of one element, not {found}; see loss= and batch_loss=")
        if not self.keeps_outputs:
            return Outcome(loss, None, None)
        if output is None:
            raise TypeError("metrics need outputs: pass loss=, or have batch_loss return (loss, output, target)")
        return Outcome(loss, map_tensors(output, Tensor.detach), target)

    def _learn(self, batch: Any, share: float, updates: bool) -> Outcome:
        """Add a batch's gradient, times its share of the step. After the step's last batch, update."""
        loss, output, target = self._forward(batch)
        scaled = loss if share == 1 else loss * share
        (scaled if self.scaler is None else self.scaler.scale(scaled)).backward()
        if updates:
            self._update()
        return Outcome(loss.detach(), output, target)

    def _update(self) -> None:
        self.average_gradients()
        if self.scaler is not None:
            self.scaler.unscale_(self.optimizer)
        if self.clip_norm is not None:
            clip_grad_norm_(self.parameters, self.clip_norm)
        if self.scaler is None:
            self.optimizer.step()
        else:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        self.optimizer.zero_grad()  # gradients that do not outlive the program need no memory of their own

    def _judge(self, batch: Any) -> Outcome:
        with no_grad():
            return self._forward(batch)
