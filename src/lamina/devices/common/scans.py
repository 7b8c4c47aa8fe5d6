"""The running state of a scan. Each kind's `joined` is associative, so a GPU can scan in pieces."""

from __future__ import annotations

import math as python_math
from collections.abc import Sequence
from typing import Any

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import Call, Place
from lamina.devices.common import elements
from lamina.kernel import math
from lamina.kernel.builder import Builder
from lamina.kernel.values import Value

# Values, or complex numbers for "sum", "prod" and "linear".
State = Sequence[Any]


def state_dtypes(combine: str, dtype: DType, is_gpu: bool) -> list[DType]:
    """A CPU keeps totals of floats in float64. A GPU's threads each take a short stretch, and use float32."""
    wide = dtypes.widened(dtype)
    total = wide if is_gpu or not dtype.is_differentiable else dtypes.promote_types(dtype, dtypes.float64)
    if combine in ("argmax", "argmin"):
        return [wide, dtypes.int32 if is_gpu else dtypes.int64]
    return {"linear": [total, total], "logsumexp": [wide, total]}.get(combine, [total])


def places_of(call: Call) -> list[Place]:
    """A scan's operands and result, as if it went forwards."""
    places, dim = [*call.inputs, *call.outputs], call.params["dim"]
    return [x.flipped(dim) for x in places] if call.params.get("is_reversed") else places


class Running:
    """The state of "linear" is the factor and the term of a whole stretch. That of "logsumexp" is the largest element,
    and the sum of the others' exponentials over its own. That of "argmax" and "argmin" is an element and its position.
    """

    def __init__(self, k: Builder, combine: str, dtype: DType, lanes: int) -> None:
        self.k, self.combine, self.dtypes = k, combine, state_dtypes(combine, dtype, k.target.is_gpu)
        if combine in ("argmax", "argmin"):
            first: Any = [elements.extreme(elements.held(dtype), lowest=combine == "argmax"), 0]
        else:
            first = {"sum": [0], "prod": [1], "linear": [1, 0], "logsumexp": [-python_math.inf, -1]}[combine]
        self._variables = [
            [k.var(k.constant(0 if part else x, elements.held(dtype), lanes)) for part in range(1 + dtype.is_complex)]
            for x, dtype in zip(first, self.dtypes)
        ]

    @property
    def state(self) -> State:
        return [elements.whole([part.get() for part in parts]) for parts in self._variables]

    def take(self, operands: State, position: Value) -> None:
        """Go on by one element."""
        extra = {"argmax": [position], "argmin": [position], "logsumexp": [self.k.constant(0)]}.get(self.combine, [])
        self.merge([*operands, *extra])

    def merge(self, later: State) -> None:
        """Go on by a stretch that has this state."""
        joined = self._joined(self.state, list(map(elements.convert, later, self.dtypes)))
        for variables, element in zip(self._variables, joined):
            for variable, part in zip(variables, elements.parts(element)):
                variable.set(part)

    def _joined(self, a: State, b: State) -> State:
        k = self.k
        if self.combine in ("sum", "prod"):
            return [elements.apply(p.add if self.combine == "sum" else p.mul, a[0], b[0])]
        if self.combine == "linear":
            return elements.apply(p.mul, a[0], b[0]), elements.apply(p.add, elements.apply(p.mul, a[1], b[0]), b[1])
        if self.combine == "logsumexp":
            share = math.exp(k.select(a[0] == b[0], 0, -abs(a[0] - b[0]))).to(a[1].type)
            total = k.select(b[0] >= a[0], k.fma(a[1] + 1, share, b[1]), k.fma(b[1] + 1, share, a[1]))
            return elements.maximum(a[0], b[0]), total
        wins = (b[0] >= a[0] if self.combine == "argmax" else b[0] <= a[0]) | (b[0] != b[0])
        return [k.select(wins, later, earlier) for earlier, later in zip(a, b)]

    def result(self) -> Any:
        state = self.state
        return state[0] + math.log1p(state[1].to(state[0].type)) if self.combine == "logsumexp" else state[-1]
