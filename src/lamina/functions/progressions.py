"""More progressions: of powers, and with their end."""

from __future__ import annotations

import math
import warnings

from lamina.core import primitives as p
from lamina.core.device import resolve
from lamina.core.dtypes import dtype as DType
from lamina.core.tensor import Operand, Tensor
from lamina.functions.conversion import converted
from lamina.functions.creation import DeviceLike, arange, dtype_or, factory, linspace, linspace_ends, tracked


@factory
def logspace(
    start: Operand,
    end: Operand,
    steps: int,
    base: float = 10.0,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`base` to the power of each number of `linspace`."""
    first, last, dtype = linspace_ends("logspace", start, end, dtype, device)
    wide = resolve(device).widest(is_complex=dtype.is_complex)
    return tracked(
        converted(p.pow(base, linspace(first, last, steps, dtype=wide, device=device)), dtype), requires_grad
    )


@factory
def range(
    start: float,
    end: float,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: DeviceLike = None,
    requires_grad: bool = False,
) -> Tensor:
    """`arange` that includes its end, and has the default dtype even for integers."""
    warnings.warn("range includes its end, unlike Python's, and is deprecated; use arange", stacklevel=4)
    if not step or not 0 <= (steps := (end - start) / step) < math.inf:
        raise RuntimeError(f"range: steps of {step} do not lead from {start} to {end}")
    numbers = arange(int(steps) + 1, dtype=resolve(device).widest(), device=device) * step + start
    return tracked(converted(numbers, dtype_or("range", dtype)), requires_grad)
