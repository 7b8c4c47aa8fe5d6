"""The running state of a reduction: one partial result for each lane."""

from __future__ import annotations

from lamina.core import dtypes
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.primitive import Primitive
from lamina.core.primitives.elementwise import Elementwise
from lamina.devices.common import elements
from lamina.devices.common.elements import Element
from lamina.kernel.builder import Builder
from lamina.kernel.values import Value


class Accumulator:
    """A CPU sums and multiplies floats in float64, which keeps long sums exact enough and costs less than a load.

    A GPU uses float32, since each of its threads takes a short stretch and they are joined pairwise.
    """

    def __init__(self, k: Builder, primitive: Primitive, dtype: DType, lanes: int) -> None:
        self.k, self.primitive, self.lanes = k, primitive, lanes
        is_arithmetic = primitive in (p.sum, p.prod)
        least = dtypes.float32 if k.target.is_gpu else dtypes.float64
        self.dtype = dtypes.promote_types(dtype, least) if is_arithmetic and dtype.is_differentiable else dtype
        self.type = elements.held(self.dtype)
        start = (
            int(primitive is p.prod)
            if is_arithmetic
            else elements.extreme(self.type, lowest=primitive in (p.amax, p.argmax))
        )
        self.identity = [k.constant(start, self.type, lanes)]
        if dtype.is_complex:
            self.identity.append(k.constant(0, self.type, lanes))
        self.finds_index = primitive in (p.argmax, p.argmin)
        if self.finds_index:
            self.identity.append(k.constant(0, k.index, lanes))
        self.state = [k.var(value) for value in self.identity]

    def _combine(self, a: list[Value], b: list[Value], *, b_is_later: bool) -> list[Value]:
        if self.finds_index:
            (best, index), (value, position) = a, b
            is_no_better = value <= best if self.primitive is p.argmax else value >= best
            wins = ~is_no_better & (best == best)  # NaN wins, and then stays
            if not b_is_later:
                wins |= ((value == best) | ((value != value) & (best != best))) & (position < index)
            return [self.k.select(wins, value, best), self.k.select(wins, position, index)]
        steps: dict[Primitive, Elementwise] = {p.sum: p.add, p.prod: p.mul, p.amax: p.maximum, p.amin: p.minimum}
        if self.dtype is dtypes.bool:
            steps |= {p.sum: p.bitwise_or, p.prod: p.bitwise_and}
        return elements.parts(elements.apply(steps[self.primitive], elements.whole(a), elements.whole(b)))

    def update(self, element: Element, position: Value, active: Value | None) -> None:
        """Take in an element for each `active` lane. Each lane must meet its positions in rising order."""
        parts = [part.to(self.type) for part in elements.parts(element)]
        if active is not None:
            parts = [self.k.select(active, part, identity) for part, identity in zip(parts, self.identity)]
        parts += [position] if self.finds_index else []
        for variable, value in zip(self.state, self._combine([x.get() for x in self.state], parts, b_is_later=True)):
            variable.set(value)

    def merge(self, state: list[Value]) -> None:
        """Take in the state of another accumulator, which saw other positions."""
        for variable, value in zip(self.state, self._combine([x.get() for x in self.state], state, b_is_later=False)):
            variable.set(value)

    def result(self, *, across_lanes: bool) -> Element:
        state = [variable.get() for variable in self.state]
        while across_lanes and state[0].lanes > 2:
            low, high = zip(*map(self.k.halves, state))
            state = self._combine(list(low), list(high), b_is_later=False)
        if across_lanes and state[0].lanes == 2:  # choosing between scalars would be a branch, and often mispredicted
            swapped = [self.k.shuffle(x, x, (1, 0)) for x in state]
            state = [x[0] for x in self._combine(state, swapped, b_is_later=False)]
        return state[1] if self.finds_index else elements.whole(state)
