"""What `torch` has and `lamina` does not: its version, its compiled operators, and the checks that packages make."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from lamina.accelerator import current_accelerator
from lamina.compat.operators import Operators
from lamina.compat.paths.fx import shape_as_tensor as _shape_as_tensor
from lamina.compat.paths.type_info import finfo, iinfo
from lamina.compat.paths.version import __version__
from lamina.core.device import device as Device
from lamina.core.dtypes import dtype as DType
from lamina.core.memory_formats import contiguous_format
from lamina.core.tensor import Tensor
from lamina.nn.utils.weight_norm import rescaled
from lamina.ops.random.distributions import sample_dirichlet, standard_gamma
from lamina.optim.grad_scaler import GradScaler

ops, classes = Operators("torch.ops"), Operators("torch.classes")

# Sizes are always plain numbers, so nothing is symbolic.
sym_int, sym_float, sym_max, sym_min = int, float, max, min
sym_not, sym_sum = operator.not_, sum
legacy_contiguous_format = contiguous_format
_standard_gamma, _sample_dirichlet = standard_gamma, sample_dirichlet


def sym_ite(b: bool, t: Any, f: Any) -> Any:
    return t if b else f


def cond(pred: Any, true_fn: Callable[..., Any], false_fn: Callable[..., Any], operands: Sequence[Any] = ()) -> Any:
    """Python's `if`, which `compile` takes as it is."""
    return (true_fn if pred else false_fn)(*operands)


def while_loop(cond_fn: Callable[..., Any], body_fn: Callable[..., Any], carried_inputs: Sequence[Any]) -> Any:
    while cond_fn(*carried_inputs):
        carried_inputs = body_fn(*carried_inputs)
    return tuple(carried_inputs)


def get_device_module(device: Device | str | None = None) -> ModuleType:
    """`torch.cpu`, `torch.cuda` or their like: by default, the accelerator's."""
    return import_module(f"torch.{Device(device or current_accelerator() or 'cpu').type}")


def norm_except_dim(v: Tensor, pow: float = 2, dim: int = 0) -> Tensor:
    """The norm of each slice along `dim`, or with -1 of the whole."""
    if dim == -1:
        return v.norm(pow)
    return v.unsqueeze(-1).norm(pow, [d for d in range(v.ndim + 1) if d != dim % v.ndim], keepdim=True).squeeze(-1)


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return rescaled(g, v, dim)


def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: DType) -> Tensor:
    return (output * (grad_output - (grad_output * output).sum(dim, keepdim=True))).to(input_dtype)


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _check_with(error_type: type[Exception], cond: Any, message: Callable[[], str] | str | None = None) -> None:
    if not cond:
        raise error_type(message() if callable(message) else message or "a condition that must hold does not")


def _check(cond: Any, message: Callable[[], str] | str | None = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_tensor_all_with(error_type: type[Exception], cond: Tensor, message: Callable[[], str] | None = None) -> None:
    _check_with(error_type, cond.all(), message)


def _check_tensor_all(cond: Tensor, message: Callable[[], str] | None = None) -> None:
    _check(cond.all(), message)


def _check_is_size(i: int, message: Callable[[], str] | None = None, *, max: int | None = None) -> None:
    _check(i >= 0 and (max is None or i <= max), message)


_assert_async = _check
_check_index, _check_type, _check_value = (partial(_check_with, kind) for kind in (IndexError, TypeError, ValueError))


def typename(obj: Any) -> str:
    """The full name of a class or a function, or of any other object's class."""
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


__all__ = [
    "GradScaler",
    "__version__",
    "_assert",
    "_assert_async",
    "_check",
    "_check_index",
    "_check_is_size",
    "_check_tensor_all",
    "_check_tensor_all_with",
    "_check_type",
    "_check_value",
    "_check_with",
    "_sample_dirichlet",
    "_shape_as_tensor",
    "_softmax_backward_data",
    "_standard_gamma",
    "_weight_norm",
    "classes",
    "cond",
    "finfo",
    "get_device_module",
    "iinfo",
    "legacy_contiguous_format",
    "norm_except_dim",
    "ops",
    "sym_float",
    "sym_int",
    "sym_ite",
    "sym_max",
    "sym_min",
    "sym_not",
    "sym_sum",
    "typename",
    "while_loop",
]
