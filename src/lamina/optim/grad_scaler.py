"""Scaling the loss, so that small float16 gradients do not vanish."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from lamina.autodiff.grad_mode import no_grad
from lamina.core import dtypes
from lamina.core.device import device as Device
from lamina.core.device import is_available
from lamina.core.recording.declarations import advances
from lamina.core.recording.undo import keep_attribute, keep_item, keep_items
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import full
from lamina.ops.array.joining import stack

_LARGEST = dtypes.finfo(dtypes.float32).max


@dataclass
class _Unscaled:
    """What is known of an optimizer between its `unscale_` and the next `update`."""

    verdicts: list[Tensor]  # for each device that has gradients, whether all those are finite
    has_stepped: bool = False

    def overflowed(self) -> bool:
        return not all(self.verdicts)


class GradScaler:
    """Multiplies the loss by a scale, divides the gradients by it, and skips a step whose gradients are not finite.

    After a skipped step the scale is multiplied by `backoff_factor`, and after `growth_interval` good steps in a row by
    `growth_factor`. One that is not `enabled` passes everything through.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and not is_available(Device(device).type):
            warnings.warn(f"GradScaler: {device} is not available. Disabling", stacklevel=2)
            enabled = False
        if enabled and not backoff_factor < 1 < growth_factor:
            raise AssertionError(
                f"GradScaler: expected backoff_factor < 1 < growth_factor, got {backoff_factor} and {growth_factor}"
            )
        self._enabled, self._scale, self._good_steps = enabled, float(init_scale), 0
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        self._unscaled: dict[int, _Unscaled] = {}  # by the optimizer's id

    @advances
    def _factor(self, is_inverse: bool) -> float:
        """The scale or its inverse, which a replayed step reads afresh."""
        return self._scale if not is_inverse else 1 / self._scale if self._scale else math.inf

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each of nested ones, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):  # a float16 loss becomes float32, since the scale may not fit float16
            return outputs * full((), self._factor(False), dtype=dtypes.float32, device=outputs.device)
        if not isinstance(outputs, Iterable) or isinstance(outputs, str):
            raise ValueError(f"GradScaler.scale: expected a tensor or an iterable of them, got {outputs!r}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def unscale_(self, optimizer: Any) -> None:
        """Divide an optimizer's gradients by the scale, as `step` otherwise does, so that they can be clipped first."""
        if not self._enabled:
            return
        if (earlier := self._unscaled.get(id(optimizer))) is not None:
            which = "step()" if earlier.has_stepped else "unscale_()"
            raise RuntimeError(f"unscale_: {which} has already been called on this optimizer since the last update()")
        gradients = [x.grad for group in optimizer.param_groups for x in group["params"] if x.grad is not None]
        if any(gradient.dtype is dtypes.float16 for gradient in gradients):
            raise ValueError("Attempting to unscale FP16 gradients: keep the parameters in float32, under autocast")
        inverse, by_device = self._factor(True), dict[Device, list[Tensor]]()
        with no_grad():
            for gradient in gradients:
                by_device.setdefault(gradient.device, []).append(gradient.mul_(inverse).isfinite().all())
            verdicts = [stack(each).all() for each in by_device.values()]
        keep_item(self._unscaled, id(optimizer))
        self._unscaled[id(optimizer)] = _Unscaled(verdicts)

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscale the gradients if that has not been done, and call `optimizer.step` if all are finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("GradScaler.step: a closure would compute gradients that are not unscaled")
        if id(optimizer) not in self._unscaled:
            self.unscale_(optimizer)
        unscaled = self._unscaled[id(optimizer)]
        if unscaled.has_stepped:
            raise RuntimeError("step() has already been called on this optimizer since the last update()")
        if not unscaled.verdicts:
            raise AssertionError("GradScaler.step: none of the optimizer's parameters has a gradient")
        keep_attribute(unscaled, "has_stepped")
        unscaled.has_stepped = True
        return None if unscaled.overflowed() else optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """After every optimizer has stepped: adapt the scale, or set it."""
        if not self._enabled:
            return
        if new_scale is None and not self._unscaled:
            raise AssertionError("GradScaler.update: no gradients have been checked since the last update()")
        if new_scale is None:
            self._adapt(any(unscaled.overflowed() for unscaled in self._unscaled.values()))
        else:
            keep_attribute(self, "_scale")
            self._scale = float(new_scale)
        keep_items(self._unscaled)
        self._unscaled.clear()

    @advances
    def _adapt(self, has_overflowed: bool) -> None:
        keep_items(vars(self))
        if has_overflowed:
            self._scale, self._good_steps = self._scale * self._backoff_factor, 0
            return
        self._good_steps += 1
        if self._good_steps >= self._growth_interval:
            grown, self._good_steps = self._scale * self._growth_factor, 0
            self._scale = grown if grown <= _LARGEST else self._scale

    def is_enabled(self) -> bool:
        """Whether it scales at all."""
        return self._enabled

    def get_scale(self) -> float:
        """The present scale, or 1 if it is not enabled."""
        return self._scale if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """The scale, the settings and the count of good steps; nothing if it is not enabled."""
        if not self._enabled:
            return {}
        return {
            "scale": self._scale,
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": self._good_steps,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Go back to what `state_dict` gave."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("GradScaler.load_state_dict: the state is empty, as that of a disabled scaler is")
        self._scale, self._good_steps = float(state_dict["scale"]), state_dict["_growth_tracker"]
        self._growth_factor, self._backoff_factor = state_dict["growth_factor"], state_dict["backoff_factor"]
        self._growth_interval = state_dict["growth_interval"]
