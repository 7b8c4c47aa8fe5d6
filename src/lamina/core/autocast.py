"""Mixed precision: which ops run in which dtype, and the observer that converts their operands.

The observer sees single ops. A function that is made of several, and must be converted as a whole, is wrapped.
Both are marked where they are defined, by `in_low_precision` or `in_full_precision`, as PyTorch lists them for the CPU.
Either way, autocast is off while a converted op runs, so nothing inside it is converted again or traced with it on.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import wraps
from types import MappingProxyType
from typing import Any, TypeAlias, TypeVar

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dispatch import Observer, Op, state
from lamina.core.dtypes import dtype as DType
from lamina.core.recording.declarations import declare_modes
from lamina.core.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

# The low precision of each type of device on which autocast is on.
Precisions: TypeAlias = Mapping[str, DType]


class LowPrecisionProduct(str):
    """The `name` of a `contract` that autocast runs in low precision. It leaves others, such as `dot`, as they are."""


class _Casting(threading.local):
    precisions: Precisions = MappingProxyType({})


casting = _Casting()
declare_modes(casting, "precisions")


def converted(value: Any, precisions: Precisions, dtype: DType | None = None) -> Any:
    """A float of at most 32 bits as `dtype`, or else in low precision, if autocast is on for its device."""
    if type(value) in (tuple, list):
        return type(value)([converted(item, precisions, dtype) for item in value])
    if not isinstance(value, Tensor) or not value.dtype.is_floating_point or value.dtype is dtypes.float64:
        return value
    if value._spec.is_number or (low := precisions.get(value.device.type)) is None or value.dtype is (dtype or low):
        return value
    return p.convert(value, dtype=dtype or low)


def call_op(op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
    """Call an op as its marks say, for the innermost observer."""
    precisions, casting.precisions = casting.precisions, {}
    try:
        if op is p.contract and type(params["name"]) is LowPrecisionProduct:
            left, right, result = map(set, params["labels"])
            if left & right - result:
                operands = converted(list(operands), precisions)
            elif operands[0].dtype is not operands[1].dtype:  # nothing is summed, so it promotes as `*` does
                operands = converted(list(operands), precisions, dtypes.float32)
        elif op.is_autocast:
            operands = converted(list(operands), precisions, op.autocast_dtype)
        return op(*operands, **params)
    finally:
        casting.precisions = precisions


class _Autocast(Observer):
    """The only observer of a thread that is under no transform. Under one, its scope calls `call_op` instead."""

    beneath = None

    def process(self, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        if not casting.precisions:
            return op(*operands, **params)
        if op.is_users:  # its body may hold ops of either precision
            state.observer = self
            return op.expand(operands, params)
        return call_op(op, operands, params)

    def write(self, op: Op, operands: Sequence[Any], params: dict[str, Any], destinations: Sequence[Tensor]) -> bool:
        """The destination decides the dtype, so nothing is converted."""
        with autocast_with({}):
            op(*operands, out=destinations, **params)
        return True


OBSERVER = _Autocast()


def is_under_transform() -> bool:
    """Whether any observer but autocast's sees this thread's ops."""
    return state.observer is not None and state.observer is not OBSERVER


def switch(precisions: Precisions) -> None:
    """Have autocast on for just these types of device."""
    casting.precisions = precisions
    if not is_under_transform():
        state.observer = OBSERVER if precisions else None


@contextmanager
def autocast_with(precisions: Precisions) -> Iterator[None]:
    outer = casting.precisions, state.observer
    try:
        switch(precisions)
        yield
    finally:
        casting.precisions, state.observer = outer


def without_autocast(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not casting.precisions:
        return function(*args, **kwargs)
    with autocast_with({}):
        return function(*args, **kwargs)


def _as_one_op(function: F, dtype: DType | None) -> F:
    if isinstance(op := getattr(function, "op", function), Op):  # a fused function is one already
        op.is_autocast, op.autocast_dtype = True, dtype
        return function

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (precisions := casting.precisions):
            return function(*args, **kwargs)
        with autocast_with({}):
            if kwargs.get("out") is None:
                args = converted(args, precisions, dtype)
                kwargs = {key: converted(value, precisions, dtype) for key, value in kwargs.items()}
            return function(*args, **kwargs)

    return call  # type: ignore[return-value]


def in_low_precision(function: F) -> F:
    """Have autocast convert a function's arguments to its 16-bit dtype."""
    return _as_one_op(function, None)


def in_full_precision(function: F) -> F:
    """Have autocast convert a function's arguments to float32."""
    return _as_one_op(function, dtypes.float32)


in_low_precision(p.convolution)
in_full_precision(p.prod)
in_full_precision(p.view_as_complex)
