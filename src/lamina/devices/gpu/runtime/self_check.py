"""A GPU is held against `cpu` before it is first used, since no test has run on most GPUs and drivers.

The cases call primitives, which no setting of the caller's can change, and between them they use each schedule that
training needs. The verdict is kept in the kernel cache.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import llvmlite
import numpy as np

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.device import device as Device
from lamina.core.dispatch import state, unobserved
from lamina.core.errors import IndexOutOfRange, UnfitDevice
from lamina.core.memory.numpy_views import Array, as_array, wrap_array
from lamina.core.primitives.products import Sliding
from lamina.core.recording.tracing import tracing
from lamina.core.tensor import Tensor
from lamina.devices.gpu.runtime.driver import Driver
from lamina.kernel import object_cache
from lamina.version import __version__

# As a share of the largest result. It admits TF32 and a bfloat16 that is rounded the other way.
_TOLERANCE = 1e-2
_ROWS: dict[str, Any] = {"axes": (0,), "at": 0, "wraps": True, "name": "index"}


class _Operands:
    """The same values on any device."""

    def __init__(self, device: Device) -> None:
        self._device, self._random = device, np.random.default_rng(0)

    def of(self, values: Array) -> Tensor:
        return wrap_array(values, self._device, is_exposed=False)

    def floats(self, *shape: int) -> Tensor:
        return self.of(self._random.standard_normal(shape, np.float32))

    def integers(self, count: int, stop: int) -> Tensor:
        return self.of(self._random.integers(-stop, stop, count))


def _math(new: _Operands) -> list[Tensor]:
    return [function(new.floats(1001)) for function in (p.exp, p.sin)]


def _random_bits(new: _Operands) -> list[Tensor]:
    return [p.threefry(new.integers(301, 1 << 62), new.integers(301, 1 << 62))]


def _narrow_dtypes(new: _Operands) -> list[Tensor]:
    return [p.convert(new.floats(301), dtype=dtype) for dtype in (dtypes.float16, dtypes.bfloat16)]


def _reductions(new: _Operands) -> list[Tensor]:
    return [p.sum(new.floats(3, 40_001), axes=(1,))]


def _products(new: _Operands) -> list[Tensor]:
    """The second is large enough for a library."""
    shapes = (37, 45, 51), (160, 170, 180)
    labels = (0, 1), (1, 2), (0, 2)
    return [p.contract(new.floats(m, k), new.floats(k, n), labels=labels, name="matmul") for m, k, n in shapes]


def _convolution(new: _Operands) -> list[Tensor]:
    sliding = Sliding((1, 1), ((0, 0), (0, 0)), (1, 1), 1)
    return [p.convolution(new.floats(2, 5, 9, 11), new.floats(17, 5, 3, 3), sliding=sliding)]


def _attention(new: _Operands) -> list[Tensor]:
    return list(p.attention(*[new.floats(1, 2, 45, 24) for _ in range(3)], True, 0.2, is_causal=True))


def _indexing(new: _Operands) -> list[Tensor]:
    table, index = new.floats(7, 33), new.integers(500, 7)
    return [p.take(table, index, **_ROWS), p.put(table, new.floats(500, 33), index, adds=True, **_ROWS)]


def _sorting(new: _Operands) -> list[Tensor]:
    return [p.argsort(new.floats(301), dim=0, descending=False)]


def _long_programs(new: _Operands) -> list[Tensor]:
    """A driver may replay this many launches as one, with new addresses."""
    return [p.concatenate(*[new.floats(5) for _ in range(20)], dim=0) for _ in range(4)]


def _bad_indices(new: _Operands) -> list[Tensor]:
    """The error must come, and the update must not."""
    weights, has_raised = new.floats(7), False
    try:
        p.exp(p.take(new.floats(7), new.of(np.arange(1, 8)), **_ROWS), out=weights)
        weights.device.synchronize()
    except IndexOutOfRange:
        has_raised = True
    return [weights, new.of(np.array([has_raised]))]


CASES: list[Callable[[_Operands], list[Tensor]]] = [
    _math,
    _random_bits,
    _narrow_dtypes,
    _reductions,
    _products,
    _convolution,
    _attention,
    _indexing,
    _sorting,
    _long_programs,
    _bad_indices,
]


@contextmanager
def _unseen() -> Iterator[None]:
    """A device may be opened under any transform, and inside `compile`, `trace` or `profile`."""
    saved = state.executor, state.profiler, tracing.listener, tracing.draw
    try:
        state.executor = state.profiler = tracing.listener = tracing.draw = None
        with unobserved():
            yield
    finally:
        state.executor, state.profiler, tracing.listener, tracing.draw = saved


def _agree(ours: Tensor, expected: Tensor) -> bool:
    a, b = as_array(ours), as_array(expected)
    if not expected.dtype.is_floating_point:
        return np.array_equal(a, b)
    a, b = a.astype(np.float64), b.astype(np.float64)
    return bool((abs(a - b) <= _TOLERANCE * abs(b).max()).all())


def _disagreements(device: Device) -> str:
    with _unseen():
        names = [
            case.__name__.strip("_").replace("_", " ")
            for case in CASES
            if not all(map(_agree, case(_Operands(device)), case(_Operands(Device("cpu")))))
        ]
    return ", ".join(names)


def require_agreement(device: Device, driver: Driver) -> None:
    """Raise `UnfitDevice` unless a device gives the results that `cpu` does."""
    named = f"the {device} device, {driver.description},"
    key = object_cache.key("verdict", device.type, driver.identity, __version__, llvmlite.__version__)
    if (verdict := object_cache.read(key)) is None:
        try:
            verdict = _disagreements(device).encode()
        except Exception as error:  # drivers raise their own. It may be a passing one, such as no memory
            raise UnfitDevice(f"{named} failed in its first check: {error}") from error
        device.accelerator.empty_cache()
        object_cache.write(key, verdict)
    if verdict:
        raise UnfitDevice(
            f"{named} is not used, since it disagrees with cpu in: "
            f"{verdict.decode()}. It is checked again with another driver, or after lamina.caches.clear(disk=True)"
        )
