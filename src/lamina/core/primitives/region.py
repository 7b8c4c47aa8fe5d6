"""Elementwise ops and reductions fused into one primitive."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lamina.core import layout
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import following
from lamina.core.layout import Shape
from lamina.core.primitive import Primitive
from lamina.core.primitives.elementwise import CAN_FAIL, Elementwise
from lamina.core.primitives.reductions import Reduction
from lamina.core.primitives.views import Type
from lamina.core.spec import Spec


@dataclass(frozen=True)
class Literal:
    """A number written in a fused function's body. Its text tells 1 from 1.0 and 0.0 from -0.0."""

    text: str
    value: Any


class RegionStep(NamedTuple):
    """One op of a region. An integer operand counts through the region's inputs and then its steps."""

    primitive: Primitive
    operands: tuple[int | Literal, ...]
    operand_dtypes: tuple[DType, ...]
    dtype: DType
    message: str = ""

    @property
    def can_fail(self) -> bool:
        return self.primitive in CAN_FAIL and not self.dtype.is_floating_point


def step_for(primitive: Primitive, operands: Sequence[int | Literal], specs: Sequence[Spec], params: Any) -> RegionStep:
    if isinstance(primitive, Elementwise):
        return RegionStep(primitive, tuple(operands), *primitive.signature(*specs, **params), params.get("message", ""))
    return RegionStep(primitive, tuple(operands), (specs[0].dtype,), primitive.shape_rule(*specs, **params)[0])


@dataclass(frozen=True)
class Region:
    """What a fused kernel computes, without any sizes."""

    inputs: tuple[DType, ...]
    steps: tuple[RegionStep, ...]
    outputs: tuple[int, ...]
    # The numbers of the steps that reduce.
    reductions: list[int] = field(init=False, compare=False)
    _hash: int = field(init=False, compare=False)

    def __post_init__(self) -> None:
        # Not `cached_property`: in Python 3.11 it takes a lock, which a fork can leave held.
        steps = enumerate(self.steps, len(self.inputs))
        object.__setattr__(self, "reductions", [n for n, step in steps if isinstance(step.primitive, Reduction)])
        object.__setattr__(self, "_hash", hash((self.inputs, self.steps, self.outputs)))

    def __hash__(self) -> int:
        return self._hash

    @property
    def finds_index(self) -> bool:
        return any(isinstance(step.primitive, Reduction) and step.primitive.gives_index for step in self.steps)

    def step(self, number: int) -> RegionStep:
        return self.steps[number - len(self.inputs)]

    def dtype(self, number: int) -> DType:
        return self.inputs[number] if number < len(self.inputs) else self.step(number).dtype

    def part(self, outputs: Sequence[int], given: Sequence[int] = ()) -> tuple[Region, list[int]]:
        """The region that computes `outputs` when the steps in `given` are inputs too, and which values it takes."""
        needed = set(outputs)
        for number in reversed(range(len(self.inputs), len(self.inputs) + len(self.steps))):
            if number in needed and number not in given:
                needed.update([x for x in self.step(number).operands if not isinstance(x, Literal)])
        taken = sorted([number for number in needed if number < len(self.inputs) or number in given])
        order = [*taken, *sorted(needed.difference(taken))]
        moved: dict[int | Literal, int] = {number: place for place, number in enumerate(order)}
        steps = [self.step(number) for number in order[len(taken) :]]
        steps = [step._replace(operands=tuple([moved.get(x, x) for x in step.operands])) for step in steps]
        return Region(tuple(map(self.dtype, taken)), tuple(steps), tuple([moved[x] for x in outputs])), taken

    def lines(self, inputs: Sequence[str]) -> list[str]:
        """A line for each step. An operand that the step converts is written as `float32(x)`."""
        names, lines = [*inputs, *[f"t{number}" for number in range(len(self.steps))]], []
        for number, step in enumerate(self.steps):
            operands = [
                x.text
                if not isinstance(x, int)
                else names[x]
                if self.dtype(x) is dtype
                else f"{dtype.name}({names[x]})"
                for x, dtype in zip(step.operands, step.operand_dtypes, strict=True)
            ]
            operands += [f"message={step.message!r}"] if step.message else []
            lines.append(f"t{number}: {step.dtype.name} = {step.primitive.name}({', '.join(operands)})")
        return [*lines, f"yield {', '.join([names[x] for x in self.outputs])}"]

    def __repr__(self) -> str:
        return "{" + " ".join(step.primitive.name for step in self.steps) + "}"


def _fusion(
    *inputs: Spec, region: Region, space: Shape, axes: tuple[int, ...], shapes: tuple[Shape, ...], is_row_major: bool
) -> list[Type]:
    """Run a region over the positions of `space`, to which inputs and results broadcast; it reduces along `axes`."""
    return [(region.dtype(number), shape) for number, shape in zip(region.outputs, shapes)]


class _Fusion(Primitive):
    is_fusable = True

    def strides(self, shape: Shape, operands: Sequence[Spec], params: dict[str, Any]) -> Shape:
        return layout.dense_strides(shape) if params["is_row_major"] else following(shape, operands, is_copy=False)

    def can_overwrite(self, position: int, params: dict[str, Any]) -> bool:
        return not params["region"].reductions and not any(step.can_fail for step in params["region"].steps)


fusion = _Fusion("fusion", _fusion, has_many_results=True)
