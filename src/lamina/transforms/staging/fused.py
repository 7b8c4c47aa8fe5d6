"""`@fused`: a function of tensors that runs as one op."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache, partial, update_wrapper
from itertools import takewhile
from operator import itemgetter
from types import MethodType, NoneType, UnionType
from typing import Annotated, Any, ForwardRef, TypeAlias, Union, get_args, get_origin, overload

from lamina.autodiff.shortcuts.following import following
from lamina.base.tracebacks import hide_own_frames
from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dispatch import Op, dispatch
from lamina.core.errors import OPERAND_ERRORS
from lamina.core.graphs.graph import Graph
from lamina.core.spec import Spec, result_type
from lamina.core.tensor import Tensor
from lamina.transforms.staging.captured_values import Surroundings, Watched, is_built_in
from lamina.transforms.staging.recipes import fused_graph, order_keeping

# What counts in an annotation that cannot be evaluated, as when its names are imported under `TYPE_CHECKING`.
_OPERAND_NAMES = frozenset(("Tensor", "Operand", "Number", "float"))
# Where the type is in a `type` alias, a `NewType`, a `TypeVar`, and jaxtyping's `Float[Tensor, "n"]`.
_WRAPPED_TYPES = ("__value__", "__supertype__", "__bound__", "array_type")
_OPERAND = ...
# A key holds each static value's type, so that 1, 1.0 and True differ; for these, its text, as 0.0 equals -0.0.
_SPELLED_OUT = {float, complex, tuple, list}

_Picker: TypeAlias = Callable[[tuple[Any, ...]], tuple[Any, ...]]


def _admits_operand(annotation: Any, namespace: dict[str, Any]) -> bool:
    """Whether a tensor or a float is the annotation's type, or one in its union. A `tuple[float, float]` is neither."""
    if isinstance(annotation, str | ForwardRef):
        text = annotation if isinstance(annotation, str) else annotation.__forward_arg__
        try:
            return _admits_operand(eval(text, namespace, {"float": float}), namespace)  # not the dtype
        except SyntaxError:
            return not _OPERAND_NAMES.isdisjoint(text.split())
        except Exception:
            return not _OPERAND_NAMES.isdisjoint(compile(text.strip(), "<annotation>", "eval").co_names)
    if isinstance(annotation, type) and issubclass(annotation, Tensor):
        return True
    if (origin := get_origin(annotation)) in (Union, UnionType, Annotated):
        types = get_args(annotation)[: 1 if origin is Annotated else None]
    else:
        types = tuple([getattr(annotation, name) for name in _WRAPPED_TYPES if name in dir(annotation)])
    is_plain = any(annotation is x for x in (float, numbers.Number, inspect.Parameter.empty))
    return is_plain or any(_admits_operand(x, namespace) for x in types)


def _picker(positions: list[int]) -> _Picker:
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _sorter(fused: Fused, *types: type) -> tuple[_Picker, _Picker, tuple[Any, ...], _Picker | None, Any]:
    """For arguments of these types, what picks the operands; what picks the static values, from the arguments and one
    `_OPERAND`; their types; what picks those that are spelled out, if there are any; and the op's params, if the types
    alone decide them.
    """
    is_operand = fused.is_operand
    static = [position for position, can in enumerate(is_operand) if not can]
    operands = [position for position, can in enumerate(is_operand) if can and types[position] is not NoneType]
    marked = [len(types) if position in operands else position for position in range(len(types))]
    spelled_out = [position for position in static if types[position] in _SPELLED_OUT]
    static_of, kinds = _picker(marked), _picker(static)(types)
    params = None if static else {"static": static_of((*[None] * len(types), _OPERAND)), "kinds": kinds}
    return _picker(operands), static_of, kinds, _picker(spelled_out) if spelled_out else None, params


class Fused(Watched):
    """See `fused`. Calling it takes the function's own arguments, and `out=`."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Any], widen: bool, promotes: bool = False) -> None:
        update_wrapper(self, function)
        self.promotes = promotes
        self._is_operand: list[bool] | None = None
        self.function, self.widen, self.name = function, widen, function.__name__.strip("_")
        self.signature = inspect.signature(function)
        parameters = self.signature.parameters.values()
        if any(x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD) or x.name == "out" for x in parameters):
            raise TypeError(f"{self.name}: a fused function cannot take *args, **kwargs or a parameter named out")
        self._count, self._sorter = len(parameters), lru_cache(256)(partial(_sorter, self))
        optional = takewhile(lambda x: x.default is not x.empty, [*parameters][::-1])
        self._defaults = tuple([x.default for x in optional])[::-1]
        self.op = _Bound(self)
        # For a built-in function's `shortcut`.
        self._bind = self._bound
        self._numbers: int | None = None
        if not is_built_in(function):
            self._surroundings, self.op.is_users = Surroundings(function), True
            self.op.is_built_in = False

    @property
    def is_operand(self) -> list[bool]:
        """For each parameter. Annotations are evaluated at the first call, since most functions are never called."""
        if self._is_operand is None:  # not `cached_property`, whose lock a fork can leave held
            namespace = getattr(inspect.unwrap(self.function), "__globals__", {})
            self._is_operand = [_admits_operand(x.annotation, namespace) for x in self.signature.parameters.values()]
        return self._is_operand

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._surroundings is None:
            if self._numbers is None:
                self._numbers = sum([can << position for position, can in enumerate(self.is_operand)])
            try:
                if (result := following.call(self._bind, self._numbers, args, kwargs)) is not NotImplemented:
                    return result
            except OPERAND_ERRORS as error:
                hide_own_frames(error)
                raise
        return self._bind(*args, **kwargs)

    def _bound(self, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if not kwargs and 0 < self._count - len(args) <= len(self._defaults):
            args += self._defaults[len(args) - self._count :]
        elif kwargs or len(args) != self._count:
            bound = self.signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args = tuple(bound.arguments.values())
        operands_of, static_of, kinds, spelled_out, params = self._sorter(*map(type, args))
        if params is not None and self._surroundings is None:
            return dispatch(self.op, operands_of(args), params, out)
        if spelled_out:
            kinds = (*kinds, repr(spelled_out(args)))
            args = tuple([tuple(x) if type(x) is list else x for x in args]) if list in kinds else args
        params = {"static": static_of((*args, _OPERAND)), "kinds": kinds}
        if self._surroundings is not None:
            params["revision"] = self._surroundings.revision(params["static"])
        return dispatch(self.op, operands_of(args), params, out)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        """So that it can be a method, as a function can."""
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str:
        """As a function is, it is pickled by name and is its own copy."""
        return self.__qualname__

    def jvp(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """Give the function its own derivative, for stability, for kinks, or so that it saves its result.

        `rule(result, *arguments, *tangents)` gets a tangent or None for each parameter that can be an operand.
        """

        def adapted(result: Any, *values: Any, static: tuple[Any, ...], **_: Any) -> Any:
            values = tuple(map(self.widened, values))
            arguments, tangents = _merged(static, values[: len(values) // 2]), iter(values[len(values) // 2 :])
            dots = [next(tangents) if x is _OPERAND else None for x, can in zip(static, self.is_operand) if can]
            results = tuple(map(self.widened, result)) if isinstance(result, tuple) else self.widened(result)
            with self.running(static):
                return rule(results, *arguments, *dots)

        if self._surroundings is not None:
            self._surroundings.add(rule)
        self.op.jvp_rule, self.op.is_users = adapted, False
        return rule

    def running(self, static: tuple[Any, ...]) -> AbstractContextManager[Any]:
        return nullcontext() if self._surroundings is None else self._surroundings.running(static)

    def widened(self, x: Any) -> Any:
        is_narrow = self.widen and isinstance(x, Tensor) and dtypes.widened(x.dtype) is not x.dtype
        return p.convert(x, dtype=dtypes.float32) if is_narrow else x


def _merged(static: tuple[Any, ...], operands: Sequence[Any]) -> list[Any]:
    remaining = iter(operands)
    return [next(remaining) if argument is _OPERAND else argument for argument in static]


class _Bound(Op):
    """A fused function as `bind` and the observers see it: operands, and the other arguments as params."""

    is_composite = True

    def __init__(self, fused: Fused) -> None:
        self.fused, self.name = fused, fused.name

    def graph_for(self, specs: Sequence[Spec], params: dict[str, Any]) -> tuple[Graph, Sequence[Any], bool]:
        return fused_graph(self, specs, params)

    def expand(self, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        fused = self.fused
        arguments = _merged(params["static"], list(map(fused.widened, operands)))
        bound = inspect.BoundArguments(fused.signature, dict(zip(fused.signature.parameters, arguments)))
        with fused.running(params["static"]):
            results = fused.function(*bound.args, **bound.kwargs)
        many = isinstance(results, tuple | list)
        if not all(isinstance(x, Tensor) for x in (results if many else [results])):
            raise TypeError(f"{self.name}: a fused function must return a tensor or a tuple of tensors")
        specs = [x._spec for x in operands if isinstance(x, Tensor) and not x._spec.is_number]
        floats = [spec.dtype for spec in specs if spec.dtype.is_floating_point]
        first = floats[0] if floats and fused.widen else dtypes.float32
        first = result_type(specs) if floats and fused.promotes else first

        def narrowed(x: Tensor) -> Tensor:
            return p.convert(x, dtype=first) if x.dtype is dtypes.float32 and first.itemsize == 2 else x

        return tuple(map(narrowed, results)) if many else narrowed(results)


def keeping_order(function: Fused) -> Fused:
    """Have the results and gradients of a function with reductions lie in memory as its operands do."""
    order_keeping.add(function.op)
    return function


def fused_arithmetic(function: Callable[..., Any]) -> Fused:
    """`fused`, whose result has 16 bits only if all the operands promote to that."""
    return Fused(function, widen=True, promotes=True)


@overload
def fused(function: Callable[..., Any], /) -> Fused: ...
@overload
def fused(*, widen: bool) -> Callable[[Callable[..., Any]], Fused]: ...
def fused(function: Callable[..., Any] | None = None, /, *, widen: bool = True) -> Any:
    """Run a pure function of tensors as one op, with one node on the tape.

    Its body is traced once for all sizes, fused into as few kernels as possible, and cached; so is its backward, which
    is derived from the body. Under any other transform the body is simply inlined.

    Parameters annotated as `Tensor` or `float`, alone or in a union, or not at all, are operands: tensors, numbers
    whose values the body cannot look at, or None. The others, such as an `int` or a `tuple[float, float]`, are static
    and hashable, and each value of them has its own trace. When a value that the body reads from a closure, a global
    or an attribute has changed, the body is traced again.

    With `widen`, 16-bit floats are computed in float32, and float32 results take the dtype of the first floating-point
    operand if that has 16 bits.
    """
    return (lambda function: Fused(function, widen)) if function is None else Fused(function, widen)
