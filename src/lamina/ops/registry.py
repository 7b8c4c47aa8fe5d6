"""`@op`: one definition gives `lamina.f(x)`, `x.f()`, `x.f_()` and `out=`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, TypeVar, overload

from lamina.autodiff.shortcuts import shortcut
from lamina.base.tracebacks import hide_own_frames
from lamina.core import primitives as p
from lamina.core.dispatch import deliver, state
from lamina.core.errors import OPERAND_ERRORS
from lamina.core.tensor import Tensor
from lamina.transforms.staging.fused import Fused

F = TypeVar("F", bound=Callable[..., Any])

# What `ops/tensor/methods.py` attaches to `Tensor`, by name.
METHODS: dict[str, Any] = {}

# PyTorch also takes NumPy's names for these arguments.
_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
# Its operands go by several names too, and its manual and its parser do not always agree on which.
_SYNONYMS = ({"input", "x", "x1", "a", "A"}, {"other", "x2", "b", "B"})
_OTHER_NAMES = set(_NUMPY_NAMES).union(*_SYNONYMS)


def named(function: F, name: str, doc: str | None = None) -> F:
    """Give a generated function the name that errors and `pickle` know it by, and perhaps a docstring."""
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc or function.__doc__
    return function


def method(function: F, name: str | None = None) -> F:
    """Make a function a method of `Tensor`."""
    METHODS[name or function.__name__] = function
    return function


def attribute(function: F) -> F:
    """Make a function a read-only property of `Tensor`."""
    METHODS[function.__name__] = property(shortcut(function))
    return function


def with_numpy_names(function: F) -> F:
    """Take `axis` for `dim`, as the functions to which `op` adds `out=` do."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if "axis" in kwargs or "keepdims" in kwargs:
            kwargs = {_NUMPY_NAMES.get(name, name): value for name, value in kwargs.items()}
        return function(*args, **kwargs)

    return call  # type: ignore[return-value]


@cache
def _own_names(function: Callable[..., Any]) -> dict[str, str]:
    """A function's names for the keywords that it knows by another."""
    own = inspect.signature(function).parameters.keys()
    return _NUMPY_NAMES | {name: min(group & own) for group in _SYNONYMS if group & own for name in group - own}


def _renamed(function: Callable[..., Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = _own_names(function)
    if len(renamed := {names.get(name, name): value for name, value in kwargs.items()}) < len(kwargs):
        raise TypeError(f"{function.__name__}: among {', '.join(kwargs)} are two names for one argument")
    return renamed


@cache
def _has_dtype_keyword(function: Callable[..., Any]) -> bool:
    dtype = inspect.signature(function).parameters.get("dtype")
    return dtype is not None and dtype.kind is dtype.KEYWORD_ONLY


def _in_dtype_of(out: Tensor, function: Callable[..., Any], converts: bool, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function so that it computes in the dtype of `out`, if it can be told to. Imaginary parts are kept."""
    if out.dtype.is_complex or not any(isinstance(x, Tensor) and x.dtype.is_complex for x in (*args, *kwargs.values())):
        if converts and args:
            args = (args[0].to(out.dtype), *args[1:])
        elif converts and "input" in kwargs:
            kwargs["input"] = kwargs["input"].to(out.dtype)
        elif kwargs.get("dtype") is None and _has_dtype_keyword(function):
            kwargs["dtype"] = out.dtype
    return function(*args, **kwargs)


def _with_out(function: Callable[..., Any], converts: bool) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        if kwargs and not _OTHER_NAMES.isdisjoint(kwargs):
            kwargs = _renamed(function, kwargs)
        try:
            if out is not None and isinstance(out, Tensor):
                results = _in_dtype_of(out, function, converts, *args, **kwargs)
            else:
                results = function(*args, **kwargs)
        except OPERAND_ERRORS as error:
            hide_own_frames(error)
            raise
        except AttributeError as error:
            if isinstance(error.obj, Tensor) or not any(error.obj is x for x in (*args, *kwargs.values())):
                raise
            raise TypeError(f"{function.__name__}: expected a tensor, got {type(error.obj).__name__}") from None
        if out is None:
            return results
        if isinstance(out, Tensor):
            return deliver(function.__name__, results, out, may_resize=True)
        delivered = [deliver(function.__name__, *pair, may_resize=True) for pair in zip(results, out, strict=True)]
        return type(results)(*delivered) if hasattr(results, "_fields") else tuple(delivered)

    return call


def in_place(function: Callable[..., Tensor], numbers: int = 0) -> Callable[..., Tensor]:
    """The form of a function that writes its result into its first argument."""
    name, writes_itself = function.__name__ + "_", _takes_out(function)

    def call(input: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        if writes_itself:
            return function(input, *args, out=input, **kwargs)
        # The function may save its operand for backward, so it gets one that will not change.
        may_save = state.grad_enabled and any(
            getattr(x, "requires_grad", False) for x in (input, *args, *kwargs.values())
        )
        result = function(p.convert(input, dtype=input.dtype) if may_save else input, *args, **kwargs)
        return deliver(name, result, input, may_resize=False)

    named(call, name, f"`{function.__name__}`, in place.")
    signature = inspect.signature(function)
    call.__signature__ = signature.replace(parameters=[x for x in signature.parameters.values() if x.name != "out"])  # type: ignore[attr-defined]
    return shortcut(call, numbers)


def _takes_out(function: Callable[..., Any]) -> bool:
    return isinstance(function, Fused) or "out" in inspect.signature(function).parameters


@overload
def op(function: F, /) -> F: ...
@overload
def op(
    *,
    inplace: bool = False,
    out: bool = True,
    converts_for_out: bool = False,
    is_method: bool = True,
    aliases: Sequence[str] = (),
    autocast: Callable[[Any], Any] | None = None,
    numbers: int = 0,
) -> Callable[[F], F]: ...
def op(
    function: Any = None,
    /,
    *,
    inplace: bool = False,
    out: bool = True,
    converts_for_out: bool = False,
    is_method: bool = True,
    aliases: Sequence[str] = (),
    autocast: Callable[[Any], Any] | None = None,
    numbers: int = 0,
) -> Any:
    """Define a tensor function, and its method under its own name and its `aliases`.

    A function that has a parameter `out`, as every fused one does, writes its result there directly. For any other,
    `out=` is added unless `out` is False, and it copies. The dtype of `out` is then the default of a keyword `dtype`;
    with `converts_for_out`, the first operand takes it. With `inplace`, there is also a method with an underscore.
    `autocast` is `in_low_precision` or `in_full_precision`, for a function whose arguments autocast converts.
    Its calls get a `shortcut`, which `numbers` is for.
    """

    def define(function: Any) -> Any:
        public = _with_out(function, converts_for_out) if out and not _takes_out(function) else function
        public = autocast(public) if autocast else public
        public = public if isinstance(public, Fused) else shortcut(public, numbers)
        for name in (function.__name__, *aliases) if is_method else ():
            method(public, name)
            if inplace:
                method(in_place(public, numbers), name + "_")
        return public

    return define if function is None else define(function)
