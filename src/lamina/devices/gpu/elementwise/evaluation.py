"""A fused region's values at one position, inside a kernel."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext

from lamina.core import primitives as p
from lamina.core.errors import DivisionByZero, IndexOutOfRange
from lamina.core.primitives.region import Literal, Region
from lamina.devices.common import elements
from lamina.devices.common.elements import Element
from lamina.devices.gpu.runtime.arguments import Check, Operand, computed
from lamina.kernel import ir
from lamina.kernel.builder import Builder
from lamina.kernel.values import Value


def errors_of(region: Region) -> list[tuple[type[Exception], str]]:
    """What each step that can fail raises."""
    return [
        (IndexOutOfRange, step.message)
        if step.primitive is p.checked
        else (DivisionByZero, f"{step.primitive.name}: integer division by zero")
        for step in region.steps
        if step.can_fail
    ]


def needed_for(region: Region, targets: Iterable[int | Literal], known: Iterable[int] = ()) -> list[int]:
    """The values that must be computed for `targets`, in order."""
    given, needed = set(known), {x for x in targets if not isinstance(x, Literal)}
    for number in reversed(range(len(region.inputs), max(needed, default=0) + 1)):
        if number in needed and number not in given:
            needed.update([x for x in region.step(number).operands if not isinstance(x, Literal)])
    return sorted(needed - given)


class Evaluation:
    """Emits each value when it is first asked for. `operands` are the region's inputs and then its outputs."""

    def __init__(
        self,
        k: Builder,
        region: Region,
        operands: Sequence[Operand],
        offsets: Sequence[Value],
        check: Check | None,
        known: Mapping[int, Element] = {},
    ) -> None:
        self.k, self.region, self.operands, self.offsets, self.check = k, region, operands, offsets, check
        self.known = dict(known)

    def value(self, number: int | Literal) -> Element:
        if isinstance(number, Literal):
            return self._literal(number.value)
        for needed in () if number in self.known else needed_for(self.region, [number], self.known):
            self.known[needed] = self._compute(needed)
        return self.known[number]

    def _literal(self, number: complex) -> Element:
        if self.k.target.has_f64 or isinstance(number, int):
            return elements.literal(self.k, number)
        parts = [number.real, number.imag] if isinstance(number, complex) else [number]
        return elements.whole([self.k.constant(part, ir.f32) for part in parts])

    def _compute(self, number: int) -> Element:
        if number < len(self.region.inputs):
            return self.operands[number].load(self.offsets[number])
        step, target = self.region.step(number), self.k.target
        operands = [
            elements.convert(self.value(x), computed(target, dtype))
            for x, dtype in zip(step.operands, step.operand_dtypes)
        ]
        if step.can_fail:
            first, second = operands
            assert self.check is not None and isinstance(first, Value) and isinstance(second, Value)
            earlier = sum([each.can_fail for each in self.region.steps[: number - len(self.region.inputs)]])
            self.check.fail(~second if step.primitive is p.checked else second == 0, first, earlier)
        return elements.convert(elements.apply_step(step.primitive, *operands), computed(target, step.dtype))

    def store(self, outputs: Iterable[int]) -> None:
        """Write the outputs at these positions among the region's."""
        values = {n: self.value(self.region.outputs[n]) for n in outputs}  # first, as stores may overwrite inputs
        for position, value in values.items():
            operand = len(self.region.inputs) + position
            check = self.check
            with self.k.when(~check.has_failed()) if check and check.updates[position] else nullcontext():
                self.operands[operand].store(self.offsets[operand], value)
