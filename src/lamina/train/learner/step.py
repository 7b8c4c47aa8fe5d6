"""One step of training: from some batches to an update."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from lamina.autodiff.grad_mode import no_grad
from lamina.core import dtypes
from lamina.core.device import device as Device
from lamina.core.tensor import Tensor
from lamina.nn.module import Module
from lamina.nn.utils import clip_grad_norm_
from lamina.ops.nn.losses.loss_calls import loss_calls
from lamina.optim.grad_scaler import GradScaler
from lamina.optim.optimizer import Optimizer
from lamina.train.learner.batch_weights import BatchWeight
from lamina.train.learner.process_group import TrainingGroup
from lamina.transforms.autocast import autocast
from lamina.transforms.pytree import map_tensors
from lamina.transforms.staging.compile import compile

_TARGET_KEYS = "target", "labels", "label"
_NO_AUTOCAST = nullcontext()


class Outcome(NamedTuple):
    """What one batch gave. The output is kept only if there are metrics."""

    loss: Tensor
    weight: Callable[[], float]
    # Whether the losses of batches add up. Otherwise the loss is a mean.
    is_sum: bool
    output: Any
    target: Any
    ignored: int  # the label that the loss passed over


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
class TrainingStep:
    """`learn` and `evaluate`, compiled if asked. The fields are the Learner's options of the same names."""

    model: Module
    optimizer: Optimizer
    loss: Callable[[Any, Any], Tensor] | None
    batch_loss: Callable[[Any, Any], Any] | None
    batch_weight: Callable[[Any], float] | None
    clip_norm: float | None
    mixed_precision: dtypes.dtype | None
    compile: bool | str
    keeps_outputs: bool

    def __post_init__(self) -> None:
        self.scaler = GradScaler(self.device.type) if self.mixed_precision is dtypes.float16 else None
        self.process_group = TrainingGroup()
        self.average_gradients: Callable[[], None] = lambda: None  # over the process group
        mode = self.compile if isinstance(self.compile, str) else None
        # A resumed run must give the same bits, so a step is not eager or compiled by how many came before it.
        compiled = compile(mode=mode, disable=not self.compile, without=["eager"])
        self._compiled_learn, self._compiled_evaluate = compiled(self._learn), compiled(self._forward)

    def prepare(self, process_group: TrainingGroup, is_new: bool) -> None:
        self.process_group, self.average_gradients = process_group, process_group.prepare(self.model, is_new)

    def _parameters(self) -> Iterator[Tensor]:
        return (x for group in self.optimizer.param_groups for x in group["params"])

    @property
    def device(self) -> Device:
        return next(self._parameters()).device

    def learn(self, batch: Any, earlier: float, counts: bool, updates: bool) -> Outcome:
        """Add a batch's gradient to those of the step's `earlier` weight. After the step's last batch, update."""
        return self._compiled_learn(self._moved(batch), self._given_weight(batch), earlier, counts, updates)

    def evaluate(self, batch: Any) -> Outcome:
        with no_grad():
            return self._compiled_evaluate(self._moved(batch), self._given_weight(batch))

    def forward(self, batch: Any) -> Outcome:
        return self._forward(self._moved(batch), None)

    def _moved(self, batch: Any) -> Any:
        """Outside the compiled functions, since a replay cannot repeat a copy from the host."""
        return batch if (device := self.device).type == "cpu" else map_tensors(batch, lambda x: x.to(device))

    def _forward(self, batch: Any, weight: float | None) -> Outcome:
        """A `weight` holds in place of the one that the loss implies."""
        with autocast(self.device.type, self.mixed_precision) if self.mixed_precision else _NO_AUTOCAST:
            if self.loss is None:
                with loss_calls() as calls:
                    result = (self.batch_loss or _own_loss)(self.model, batch)
                loss, output, target = result if self.batch_loss and type(result) is tuple else (result, None, None)
            else:
                inputs, target = _inputs_and_target(batch)
                output = _call(self.model, inputs)
                with loss_calls() as calls:
                    loss = self.loss(output, target)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            found = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            raise TypeError(f"the loss must be a tensor of one element, not {found}; see loss= and batch_loss=")
        if self.keeps_outputs and output is None:
            raise TypeError("metrics need outputs: pass loss=, or have batch_loss return (loss, output, target)")
        output, target = (map_tensors(output, Tensor.detach), target) if self.keeps_outputs else (None, None)
        implied = BatchWeight(loss, calls, batch)
        if weight is not None:
            return Outcome(loss, lambda: weight, False, output, target, implied.ignored)
        is_sum = implied.is_sum or getattr(self.loss, "reduction", None) == "sum"
        return Outcome(loss, implied.weight, is_sum, output, target, implied.ignored)

    def _given_weight(self, batch: Any) -> float | None:
        return None if self.batch_weight is None else float(self.batch_weight(batch))

    def _learn(self, batch: Any, given_weight: float | None, earlier: float, counts: bool, updates: bool) -> Outcome:
        """A weight is known only after the forward pass, so the gradients are kept as those of the batches so far."""
        outcome, share = self._forward(batch, given_weight), float(counts)
        if not counts:
            outcome = outcome._replace(weight=lambda: 0)
        elif (earlier or self.batch_weight) and not outcome.is_sum:
            whole = earlier + (weight := outcome.weight()) or 1
            share = weight / whole
            self._scale_gradients(earlier / whole if earlier else 1)
        scaled = outcome.loss if share == 1 else outcome.loss * share
        (scaled if self.scaler is None else self.scaler.scale(scaled)).backward()
        if updates:
            self._share_gradients(earlier, outcome)
            self._update()
        return outcome._replace(loss=outcome.loss.detach())

    def _scale_gradients(self, factor: float) -> None:
        with no_grad():
            for x in self._parameters() if factor != 1 else ():
                if x.grad is not None:
                    x.grad.mul_(factor)

    def _share_gradients(self, earlier: float, last: Outcome) -> None:
        """Give every process the gradients of all their batches joined."""
        if (size := self.process_group.size) > 1:
            (whole,) = self.process_group.all_reduce(own := earlier + last.weight())
            self._scale_gradients(size if last.is_sum else own * size / (whole or 1))
            self.average_gradients()

    def _update(self) -> None:
        if self.scaler is not None:
            self.scaler.unscale_(self.optimizer)
        if self.clip_norm is not None:
            clip_grad_norm_(list(self._parameters()), self.clip_norm)
        if self.scaler is None:
            self.optimizer.step()
        else:
            self.scaler.step(self.optimizer)
            self.scaler.update()
        self.optimizer.zero_grad()  # gradients that do not outlive the program need no memory of their own
