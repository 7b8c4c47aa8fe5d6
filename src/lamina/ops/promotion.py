"""Promotion for functions that are made of several ops.

Each op promotes its own operands, so a function must convert all of them first. Otherwise `input + other * 2` doubles
a uint8 `other` in uint8, even if `input` holds floats.
"""

from __future__ import annotations

from typing import Any

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import DTypeError
from lamina.core.spec import result_type
from lamina.core.tensor import Operand, Tensor, spec_of
from lamina.ops.array.conversion import converted


def common_dtype(*operands: Operand | None) -> DType:
    """The dtype that arithmetic on all of these gives."""
    return result_type([spec_of(x) for x in operands if x is not None])


def quotient_dtype(*operands: Operand | None) -> DType:
    """`common_dtype`, or the default floats in place of integers."""
    dtype = common_dtype(*operands)
    return dtype if dtype.is_differentiable else dtypes.get_default_dtype()


def promoted(*operands: Operand | None) -> list[Any]:
    """The tensors in their common dtype. Numbers and None stay as they are."""
    dtype = common_dtype(*operands)
    return [converted(x, dtype) if isinstance(x, Tensor) and not x._spec.is_number else x for x in operands]


def for_arithmetic(name: str, dtype: DType, *operands: Any) -> list[Any]:
    """Operands and factors in the dtype in which a result of `dtype` is computed: float32 for 16-bit floats.

    A number stays one, unless it is of a higher kind and so would change that dtype.
    """
    specs, wide = list(map(spec_of, operands)), dtypes.widened(dtype)
    if not dtype.is_complex and any(spec.dtype.is_complex for spec in specs):
        raise DTypeError(f"{name}: a complex factor cannot scale values of {dtype}")
    device = next(spec.device for spec in specs if not spec.is_number)

    def convert(x: Any) -> Any:
        if not (spec := spec_of(x)).is_number:
            return converted(x, wide)
        return p.fill(x, dtype=wide, shape=(), device=device) if spec.dtype.category > wide.category else x

    return list(map(convert, operands))
