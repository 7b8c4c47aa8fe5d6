"""Mixed precision: which ops run in which dtype, and the observer that converts their operands.

The observer sees single ops. A function that is made of several, and must be converted as a whole, is `autocasting`.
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
from lamina.core.primitive import PRIMITIVES
from lamina.core.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

# The low precision of each type of device on which autocast is on.
Precisions: TypeAlias = Mapping[str, DType]

# PyTorch's lists for the CPU. They name Lamina's own functions and ops, each of which is looked up as it is defined.
LOW_PRECISION = frozenset(
    """addbmm addmm baddbmm conv_tbc conv_transpose convolution linear prelu
    scaled_dot_product_attention vecdot""".split()  # noqa: SIM905
)
FULL_PRECISION = frozenset(
    """adaptive_avg_pool3d adaptive_max_pool3d avg_pool3d binary_cross_entropy binary_cross_entropy_with_logits cdist
    cholesky cholesky_ex cholesky_inverse cholesky_solve cond cosine_embedding_loss cross_entropy ctc_loss eig eigh
    eigvals eigvalsh fft fft2 fftn fractional_max_pool2d fractional_max_pool3d geqrf grid_sample hfft
    hinge_embedding_loss householder_product huber_loss ifft ifft2 ifftn ihfft inv inv_ex inverse irfft irfft2 irfftn
    kl_div l1_loss lstsq lu_solve margin_ranking_loss matrix_rank max_pool3d max_unpool2d max_unpool3d mse_loss
    multi_margin_loss multilabel_margin_loss nanquantile nll_loss orgqr ormqr pinverse poisson_nll_loss polar prod qr
    quantile rfft rfft2 rfftn smooth_l1_loss soft_margin_loss solve stft svd svdvals tensorinv tensorsolve trace
    triangular_solve triplet_margin_loss view_as_complex""".split()  # noqa: SIM905
)
# The names that `contract` has in the functions of which it is the only op, if they are of low precision.
_PRODUCTS = frozenset(("bmm", "einsum", "inner", "linear", "matmul", "mm", "multi_dot", "tensordot"))

# The dtype that each listed op's operands take. None stands for the low precision.
_listed: dict[Op, DType | None] = {}


def enlist(op: Op) -> None:
    """Have autocast convert the operands of one of Lamina's own ops, if one of the lists has its name."""
    if op.name in LOW_PRECISION or op.name in FULL_PRECISION:
        _listed[op] = None if op.name in LOW_PRECISION else dtypes.float32


for _primitive in PRIMITIVES.values():
    enlist(_primitive)


class _Casting(threading.local):
    precisions: Precisions = MappingProxyType({})


casting = _Casting()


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
    """Call an op as the lists say, for the innermost observer."""
    precisions, casting.precisions = casting.precisions, {}
    try:
        if op is p.contract and params["name"] in _PRODUCTS:
            left, right, result = map(set, params["labels"])
            if left & right - result:
                operands = converted(list(operands), precisions)
            elif operands[0].dtype is not operands[1].dtype:  # nothing is summed, so it promotes as `*` does
                operands = converted(list(operands), precisions, dtypes.float32)
        elif op in _listed:
            operands = converted(list(operands), precisions, _listed[op])
        return op(*operands, **params)
    finally:
        casting.precisions = precisions


class _Autocast(Observer):
    """The only observer of a thread that is under no transform. Under one, its scope calls `call_op` instead."""

    beneath = None

    def process(self, op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        if not casting.precisions:
            return op(*operands, **params)
        if op.is_users:  # its body may hold ops of any list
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


def autocasting(function: F) -> F:
    """Have autocast convert a function's arguments, if one of the lists has its name."""
    if function.__name__ in LOW_PRECISION:
        return in_low_precision(function)
    return in_full_precision(function) if function.__name__ in FULL_PRECISION else function
