"""PyTorch's `_foreach_*` functions, which optimizers call: an op for each tensor of a list.

An argument that is a list has an item for each tensor, and any other serves them all. Under `compile` the ops fuse.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

from lamina.base.public_names import claim
from lamina.core.dtypes import dtype as DType
from lamina.core.tensor import Tensor
from lamina.ops.array.conversion import converted
from lamina.ops.registry import METHODS, named
from lamina.ops.spellings.top_level_linalg import norm

# These apply the method of their name, and have an in-place form.
_METHODS = """abs acos add asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp lgamma log
    log10 log1p log2 mul neg reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh trunc"""

# The keywords by which the lists and their companions may be given, in the order of their places.
_OPERANDS = ("self", "other", "scalar", "scalars", "exponent", "src", "mat2", "tensors1", "weight", "weights")


def _for_each(name: str, function: Callable[..., Tensor]) -> Callable[..., Any]:
    def call(*operands: Any, **options: Any) -> Any:
        operands += tuple(options.pop(keyword) for keyword in _OPERANDS if keyword in options)
        lengths = {len(x) for x in operands if isinstance(x, list | tuple)}
        if not lengths:
            raise TypeError(f"{name}: expected a list of tensors")
        if len(lengths) > 1 or 0 in lengths:
            raise RuntimeError(f"{name}: expected lists of one length, which is not 0, got {sorted(lengths)}")
        columns = [x if isinstance(x, list | tuple) else repeat(x) for x in operands]
        results = tuple([function(*row, **options) for row in zip(*columns)])
        return operands[0] if name.endswith("_") else results

    return named(call, name, f"`{name.removeprefix('_foreach_')}` of each tensor of a list.")


def _with_factors(name: str) -> Callable[..., Any]:
    """`addcmul` and its kin, whose factors may also come as a vector."""
    function = METHODS[name]
    each = _for_each(f"_foreach_{name}", lambda input, a, b, value: function(input, a, b, value=value))

    def call(
        self: Sequence[Tensor], tensor1: Sequence[Tensor], tensor2: Sequence[Tensor], value: Any = 1, **named: Any
    ) -> Any:
        value = named.pop("scalars", value)
        return each(self, tensor1, tensor2, value.tolist() if isinstance(value, Tensor) else value, **named)

    return named(call, each.__name__, each.__doc__)


def _norm(input: Tensor, ord: float = 2, dtype: DType | None = None) -> Tensor:
    return norm(input, ord, dtype=dtype)


def _powsum(input: Tensor, ord: float = 2, dtype: DType | None = None) -> Tensor:
    return (converted(input, dtype).abs() ** ord).sum()


_EACH: dict[str, Callable[..., Tensor]] = {
    **{name + end: METHODS[name + end] for name in _METHODS.split() for end in ("", "_")},
    **{name: METHODS[name] for name in ("clone", "copy_", "max", "mm", "pow", "pow_", "zero_")},
    **{"maximum" + end: METHODS["clamp_min" + end] for end in ("", "_")},
    **{"minimum" + end: METHODS["clamp_max" + end] for end in ("", "_")},
    "norm": _norm,
    "powsum": _powsum,
}
FUNCTIONS = {f"_foreach_{name}": _for_each(f"_foreach_{name}", function) for name, function in _EACH.items()}
FUNCTIONS |= {f"_foreach_{name}": _with_factors(name) for name in ("addcdiv", "addcdiv_", "addcmul", "addcmul_")}
claim(FUNCTIONS | {"__name__": "lamina"}, FUNCTIONS)
