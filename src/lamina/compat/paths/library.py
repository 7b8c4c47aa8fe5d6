"""`torch.library`: operators whose kernels are Python functions. They are called as `torch.ops.space.name`.

An extension may register all but the kernel, which is compiled. That is accepted, so that its package imports.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import update_wrapper
from typing import Any

from lamina.compat.operators import ANY_DEVICE, Operator, operator_named

_COMPOSITE = ("", "default", "CompositeImplicitAutograd", "CompositeExplicitAutograd")


def _operator(op: Operator | str) -> Operator:
    if isinstance(op, str) and op.startswith("aten::"):
        raise NotImplementedError(f"Lamina lacks a way to replace PyTorch's operator {op}")
    return operator_named(op) if isinstance(op, str) else op


def _now_or_as_decorator(register: Callable[[Any], Any], func: Any) -> Any:
    return register if func is None else register(func)


def custom_op(
    name: str,
    fn: Callable[..., Any] | None = None,
    /,
    *,
    mutates_args: str | Iterable[str],
    device_types: str | Iterable[str] | None = None,
    schema: str | None = None,
    tags: Any = None,
) -> Any:
    """Make an operator of a function. Autodiff does not look inside it: `register_autograd` gives it a derivative."""

    def define(function: Callable[..., Any]) -> Operator:
        operator = operator_named(name)
        operator.is_opaque = True
        operator.register_kernel(device_types, function)
        update_wrapper(operator, function, updated=())
        return operator

    return _now_or_as_decorator(define, fn)


def impl(qualname: Any, types: Any, func: Any = None, *, lib: Library | None = None) -> Any:
    """Give an operator its kernel for some device types or dispatch keys."""
    if isinstance(qualname, Library):  # the older form, `impl(library, name, key)`
        return impl(f"{qualname.ns}::{types}", func or qualname.dispatch_key)
    operator = _operator(qualname)

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        for key in [types] if isinstance(types, str) else types:
            operator.register_kernel(ANY_DEVICE if key in _COMPOSITE else key.lower(), function)
        return function

    return _now_or_as_decorator(register, func)


def define(qualname: Any, schema: str, *args: Any, **kwargs: Any) -> None:
    """Schemas are not checked."""


def register_kernel(op: Operator | str, device_types: Any, func: Any = None, /, *, lib: Library | None = None) -> Any:
    return _operator(op).register_kernel(device_types, func)


def register_fake(op: Any, func: Any = None, /, **options: Any) -> Any:
    """The kernel for the `meta` device."""
    return _now_or_as_decorator(_operator(op).register_fake, func)


def register_autograd(op: Any, backward: Any, /, *, setup_context: Any = None, lib: Library | None = None) -> None:
    _operator(op).register_autograd(backward, setup_context=setup_context)


def register_vmap(op: Any, func: Any = None, /, *, lib: Library | None = None) -> Any:
    return _operator(op).register_vmap(func)


def register_autocast(op: Any, device_type: str, cast_inputs: Any, /, *, lib: Library | None = None) -> None:
    _operator(op).register_autocast(device_type, cast_inputs)


class Library:
    """The operators of one namespace."""

    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key

    def define(self, schema: str, *args: Any, **kwargs: Any) -> str:
        return schema.partition("(")[0]

    def impl(self, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        name = f"{self.ns}::{op_name}" if isinstance(op_name, str) and "::" not in op_name else op_name
        impl(name, dispatch_key or self.dispatch_key, fn)


CustomOpDef, impl_abstract = Operator, register_fake

__all__ = [
    "CustomOpDef",
    "Library",
    "custom_op",
    "define",
    "impl",
    "impl_abstract",
    "register_autocast",
    "register_autograd",
    "register_fake",
    "register_kernel",
    "register_vmap",
]
