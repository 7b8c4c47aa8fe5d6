"""Comparing tensors in tests."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Number
from typing import Any

import numpy as np

from lamina.core import dtypes
from lamina.core.tensor import Tensor
from lamina.ops.array.creation import as_tensor
from lamina.ops.elementwise.comparison import isclose

# The relative and absolute tolerances by dtype. Any other dtype is compared exactly.
_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    **dict.fromkeys((dtypes.float32, dtypes.complex64), (1.3e-6, 1e-5)),
    **dict.fromkeys((dtypes.float64, dtypes.complex128), (1e-7, 1e-7)),
}


def _pairs(actual: Any, expected: Any, path: str) -> Iterator[tuple[str, Tensor, Tensor]]:
    def both(kind: Any) -> bool:
        return isinstance(actual, kind) and isinstance(expected, kind)

    if both(Mapping) or (both(Sequence) and not both(str)):
        ours, theirs = (dict(x.items() if both(Mapping) else enumerate(x)) for x in (actual, expected))
        if ours.keys() != theirs.keys():
            raise AssertionError(f"actual{path} has the keys {list(ours)}, expected {list(theirs)}")
        for key, item in ours.items():
            yield from _pairs(item, theirs[key], f"{path}[{key!r}]")
    elif both(Tensor):
        yield path, actual.detach(), expected.detach()
    elif both(np.ndarray | np.generic | Number):
        yield path, as_tensor(np.array(actual)), as_tensor(np.array(expected))
    elif not both(type(None)):
        raise TypeError(f"assert_close: cannot compare {type(actual).__name__} with {type(expected).__name__}")


def _difference(actual: Tensor, expected: Tensor, rtol: float | None, atol: float | None, equal_nan: bool) -> str:
    if rtol is None or atol is None:
        rtol, atol = map(max, *(_TOLERANCES.get(x.dtype, (0.0, 0.0)) for x in (actual, expected)))
    common = dtypes.promote_types(actual.dtype, expected.dtype)
    actual, expected = actual.to("cpu", common), expected.to("cpu", common)
    differs = ~isclose(actual, expected, rtol, atol, equal_nan)
    if not (count := int(differs.sum())):
        return ""
    first = tuple(differs.nonzero()[0].tolist())
    return (
        f"is not close: {count} of {differs.numel()} elements differ by more than rtol={rtol} and atol={atol}. "
        f"The first is at {first}: {actual[first].item()}, expected {expected[first].item()}"
    )


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise `AssertionError` unless `|actual - expected| <= atol + rtol * |expected|` everywhere.

    It takes tensors, arrays and numbers, in sequences and mappings. The default tolerances depend on the dtype.
    """
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: give both rtol and atol, or neither")
    facts: dict[str, tuple[bool, Callable[[Tensor], Any]]] = {
        "class": (not allow_subclasses, type),
        "shape": (True, lambda x: tuple(x.shape)),
        "device": (check_device, lambda x: x.device),
        "dtype": (check_dtype and not isinstance(actual, int | float | complex), lambda x: x.dtype),
        "strides": (check_stride, lambda x: x.stride()),
    }
    for path, ours, theirs in _pairs(actual, expected, ""):
        mismatches = (
            f"has the {name} {fact(ours)}, expected {fact(theirs)}"
            for name, (is_checked, fact) in facts.items()
            if is_checked and fact(ours) != fact(theirs)
        )
        if problem := next(mismatches, "") or _difference(ours, theirs, rtol, atol, equal_nan):
            message = f"actual{path} {problem}"
            raise AssertionError(msg(message) if callable(msg) else msg or message)


__all__ = ["assert_close"]
