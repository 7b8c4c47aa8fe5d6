"""Ops that users write in the kernel language, and their derivatives."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any, Self, TypeVar, overload

from lamina.autodiff.cotangents import zeros
from lamina.autodiff.jvp import as_tuple
from lamina.core.dispatch import as_operand, flush_recorded, forget_plans
from lamina.core.errors import AutogradError
from lamina.core.primitive import PRIMITIVES, Primitive
from lamina.core.primitives.custom import CustomElementwise, CustomKernel
from lamina.core.primitives.elementwise import Elementwise
from lamina.core.replacements import Implementation, replacements
from lamina.core.spec import Spec
from lamina.core.tensor import Operand, Tensor, spec_of
from lamina.kernel import jit
from lamina.kernel.builder import Builder
from lamina.ops.rules.batching import batch_elementwise, one_by_one
from lamina.transforms.staging.captured_values import Revision, Surroundings, Watched

F = TypeVar("F", bound=Callable[..., Any])

_WHOLE_KERNELS = ("argsort", "contract", "scan")
# Copies, checks and random bits, which the library's own guarantees rest on, and ops that only complex numbers use.
_IRREPLACEABLE = ("checked", "complex", "conj", "convert", "count_at", "fill", "imag", "real", "threefry")

# How many revisions of an op keep their primitives, and so their plans.
_MAX_PRIMITIVES = 256


def _one_or_all(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


class _CustomOp(Watched):
    """It has a primitive for each revision of what its functions read, so no cache holds the code of another."""

    __name__: str
    _surroundings: Surroundings

    def __init__(self, body: Callable[..., Any], *others: Any) -> None:
        self._name, self._body = _name_of(body), body
        update_wrapper(self, body)  # type: ignore[arg-type]
        del self.__wrapped__  # type: ignore[attr-defined]  # the op takes other arguments than its body
        self._surroundings = Surroundings(body, *others)
        self._primitives: dict[Revision, Primitive] = {}
        self._reference: Callable[..., Any] | None = None
        self._jvp: Callable[..., Any] | None = None
        self._transpose: Callable[..., Any] | None = None

    def _define(self, body: Callable[..., Any]) -> CustomElementwise | CustomKernel:
        raise NotImplementedError

    def _primitive(self, static: tuple[Any, ...] = ()) -> Primitive:
        revision = self._surroundings.revision(static)
        if (known := self._primitives.get(revision)) is not None:
            return known
        if len(self._primitives) >= _MAX_PRIMITIVES:
            self._primitives.pop(next(iter(self._primitives)))
        primitive = self._primitives[revision] = self._define(partial(self._build, revision, static))
        primitive.reference = self._reference
        primitive.jvp_rule, primitive.transpose_rule = self._jvp, self._transpose
        return primitive

    def _build(self, revision: Revision, static: Any, k: Builder, /, *values: Any, **keywords: Any) -> Any:
        """A kernel is built when it first runs, which under `compile` or in backward is some time after the call."""
        with self._surroundings.running(static) as now:
            if now is not revision:
                raise RuntimeError(
                    f"{self._name}: a Python value that it reads changed between a call and the building of that "
                    "call's kernel; pass the value as an operand"
                )
            return k._inline(self._body, *values, **keywords)

    def reference(self, function: F) -> F:
        """Give the op's meaning as a function of NumPy arrays, which the `reference` device runs."""
        self._reference = function
        self._surroundings.add(function)
        return function

    def _set_derivative(self, rule: Any, jvp: Callable[..., Any], transpose: Callable[..., Any] | None = None) -> None:
        """`rule` is the user's function, which the others call."""
        self._jvp, self._transpose = jvp, transpose
        self._surroundings.add(rule)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """As a function is, it is its own copy."""
        return self

    def __repr__(self) -> str:
        return f"<custom op {self._name}>"


def _name_of(body: Callable[..., Any]) -> str:
    if not callable(body):
        raise TypeError(f"a custom op is made from a function, not from {type(body).__name__}")
    return getattr(body, "__name__", type(body).__name__)


class ElementwiseOp(_CustomOp):
    """What `elementwise` gives. It takes tensors and numbers that broadcast together, and `out=`."""

    def __init__(self, body: Callable[..., Any], integers: bool) -> None:
        super().__init__(body)
        self._signature, self._takes_integers = inspect.signature(body), integers
        self._counts: set[int] = set()

    def _define(self, body: Callable[..., Any]) -> CustomElementwise:
        primitive = CustomElementwise(self._name, body, self._takes_integers)
        primitive.batching_rule = batch_elementwise
        return primitive

    def __call__(self, *operands: Operand, out: Tensor | None = None) -> Tensor:
        if len(operands) not in self._counts:
            try:
                self._signature.bind(None, *operands)
            except TypeError as error:
                raise TypeError(f"{self._name}: {error}") from None
            self._counts.add(len(operands))
        return self._primitive()(*operands, out=out)

    def jvp(self, rule: F) -> F:
        """Give the derivative: `rule(result, *operands, *tangents)` is the result's tangent. None stands for zero."""
        self._set_derivative(rule, rule)
        return rule


class _Tangents(Primitive):
    """The JVP of an op that has only a VJP. It is never run: reverse mode takes its transpose, which is that VJP.

    Its operands are the op's results, its operands, and the tangents of those operands that are numbered in `moving`.
    """

    is_built_in = False

    def __init__(self, name: str, rule: Callable[..., Any]) -> None:
        super().__init__(name, lambda *specs, count, **_: [(x.dtype, x.shape) for x in specs[:count]])
        self.has_many_results, self.rule = True, rule
        self.transpose_rule = self._transpose

    def graph_for(self, specs: Sequence[Spec], params: dict[str, Any]) -> Any:
        raise AutogradError(f"{self.name} has a vjp, and forward mode needs a jvp")

    def _transpose(self, index: int, cotangents: Any, *values: Any, count: int, moving: Any, static: Any) -> Tensor:
        results, operands = values[:count], values[count : -len(moving)]
        filled = [zeros(y._spec) if x is None and y.dtype.is_differentiable else x for x, y in zip(cotangents, results)]
        returned = self.rule(_one_or_all(filled), _one_or_all(results), *operands, **dict(static))
        gradients = returned if isinstance(returned, tuple | list) else [returned]
        if len(gradients) != len(operands):
            raise AutogradError(f"the vjp of {self.name} gave {len(gradients)} gradients for {len(operands)} operands")
        number = moving[index - count - len(operands)]
        return _checked_gradient(f"the vjp of {self.name}", gradients[number], operands[number]._spec)


def _checked_gradient(source: str, gradient: Any, spec: Spec) -> Tensor:
    if gradient is not None and (not isinstance(gradient, Tensor) or gradient._spec.shape != spec.shape):
        found = gradient._spec if isinstance(gradient, Tensor) else type(gradient).__name__
        raise AutogradError(f"{source} gave {found} as the gradient of {spec}")
    return zeros(spec) if gradient is None else gradient


class KernelOp(_CustomOp):
    """What `kernel` gives. Positional arguments are tensors and numbers; keywords are hashable, and are compiled in.

    It returns a tensor, or a tuple if there are several results. Rules get results and cotangents in the same form.
    """

    def __init__(self, implementation: Implementation, results: Callable[..., Any]) -> None:
        super().__init__(*implementation, results)
        self._items, self._results = implementation.items, results

    def _define(self, body: Callable[..., Any]) -> CustomKernel:
        primitive = CustomKernel(self._name, Implementation(body, self._items), self._results)
        primitive.batching_rule = one_by_one
        return primitive

    def __call__(self, *operands: Operand, **keywords: Any) -> Any:
        numbers = tuple([spec_of(as_operand(self._name, x)).is_number for x in operands])
        static = tuple(sorted(keywords.items()))
        return _one_or_all(self._primitive(static)(*operands, static=static, text=repr(static), numbers=numbers))

    def jvp(self, rule: F) -> F:
        """Give the derivative: `rule(result, *operands, *tangents, **keywords)` is the result's tangent.

        None stands for zero. Tangents may only go through ops that are linear in them.
        """

        def adapted(results: tuple[Tensor, ...], *values: Any, static: Any, **_: Any) -> Any:
            tangents = rule(_one_or_all(results), *values, **dict(static))
            if tangents is not None and len(tangents := as_tuple(tangents)) != len(results):
                raise AutogradError(f"the jvp of {self.__name__} gave {len(tangents)} tangents for {len(results)}")
            return tangents

        self._set_derivative(rule, adapted)
        return rule

    def vjp(self, rule: F) -> F:
        """Give the backward: `rule(cotangent, result, *operands, **keywords)` is each operand's gradient or None."""
        tangents_of = _Tangents(self._name, rule)

        def adapted(results: tuple[Tensor, ...], *values: Any, static: Any, **_: Any) -> Any:
            operands, tangents = values[: len(values) // 2], values[len(values) // 2 :]
            moving = {number: x for number, x in enumerate(tangents) if x is not None}
            params = {"count": len(results), "moving": tuple(moving), "static": static}
            return tangents_of(*results, *operands, *moving.values(), **params)

        self._set_derivative(rule, adapted)
        return rule

    def transpose(self, rule: F) -> F:
        """Say that the op is linear in its first operand: `rule(cotangent, *operands, **keywords)` is its gradient.

        Of that operand, the rule may use the dtype and shape only. The op can then take tangents in other ops' rules.
        """
        name = self._name

        def itself(results: Any, *values: Any, **params: Any) -> Any:
            operands, (tangent, *others) = values[: len(values) // 2], values[len(values) // 2 :]
            if any(other is not None for other in others):
                raise AutogradError(f"{name} has a derivative for its first operand only")
            return self._primitive(params["static"])(tangent, *operands[1:], **params)

        def adapted(index: int, cotangents: Any, *operands: Any, static: Any, **params: Any) -> Any:
            if index:
                return NotImplemented
            types = self._primitive(static).shape_rule(*map(spec_of, operands), static=static)
            specs = [Spec(dtype, operands[0].device, shape) for dtype, shape in types]
            filled = [zeros(spec) if x is None else x for x, spec in zip(cotangents, specs)]
            gradient = rule(_one_or_all(filled), *operands, **dict(static))
            return _checked_gradient(f"the transpose of {name}", gradient, operands[0]._spec)

        self._set_derivative(rule, itself, adapted)
        return rule


@overload
def elementwise(body: Callable[..., Any], /) -> ElementwiseOp: ...
@overload
def elementwise(*, integers: bool) -> Callable[[Callable[..., Any]], ElementwiseOp]: ...
def elementwise(body: Callable[..., Any] | None = None, /, *, integers: bool = False) -> Any:
    """Make an op of `body(k, *values)`, which computes one element. It fuses with its neighbours as a built-in does.

    Operands are broadcast and promoted to one dtype, which is the result's too. 16-bit floats are computed in float32.
    Integers and booleans become floats, unless the body takes `integers`.
    """
    return (lambda body: ElementwiseOp(body, integers)) if body is None else ElementwiseOp(body, integers)


def kernel(
    *, results: Callable[..., Any], items: Callable[..., int] | None = None
) -> Callable[[Callable[..., None]], KernelOp]:
    """Make an op of `body(k, item, *operands, *results, **keywords)`, which has its own loops.

    `results` and `items` get a `Description` of each operand, and the keywords. The first gives `(dtype, shape)`, or a
    list of those. The second says for how many items the body runs, in any order and on any thread; by default, one.
    """
    return lambda body: KernelOp(Implementation(body, items), results)


class Replacement:
    """What `replace` gives. `remove()`, or the end of a `with` block, puts back what was there before."""

    def __init__(self, primitive: Primitive, implementation: Implementation) -> None:
        self._primitive, self._implementation = primitive, implementation
        self._install((*replacements.get(primitive, ()), implementation))

    def _install(self, implementations: tuple[Implementation, ...]) -> None:
        flush_recorded()
        if implementations:
            replacements[self._primitive] = implementations
        else:
            replacements.pop(self._primitive, None)
        jit.kernels.clear()
        forget_plans()

    def remove(self) -> None:
        self._install(tuple([x for x in replacements.get(self._primitive, ()) if x is not self._implementation]))

    def __enter__(self) -> Replacement:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def replaceable() -> list[str]:
    """The names that `replace` takes."""
    names = {name for name, primitive in PRIMITIVES.items() if isinstance(primitive, Elementwise)}
    return sorted(names.difference(_IRREPLACEABLE).union(_WHOLE_KERNELS))


def replace(name: str, body: Callable[..., Any], *, items: Callable[..., Any] | None = None) -> Replacement:
    """Run `body` in place of a built-in kernel of `cpu`, from now on and on every thread. The derivative stays.

    For an elementwise op, `body` is as for `elementwise`; otherwise `body` and `items` are as for `kernel`. If an
    elementwise `body`, or `items`, returns `NotImplemented`, the built-in kernel handles those operands.
    """
    if name not in replaceable():
        raise ValueError(f"replace: there is no kernel {name!r} to replace; there are {', '.join(replaceable())}")
    if not callable(body):
        raise TypeError(f"replace: expected a function for {name}, got {type(body).__name__}")
    if items is not None and name not in _WHOLE_KERNELS:
        raise TypeError(f"replace: {name} is elementwise, so it takes no `items`")
    return Replacement(PRIMITIVES[name], Implementation(body, items, Surroundings(body, items).revision))
