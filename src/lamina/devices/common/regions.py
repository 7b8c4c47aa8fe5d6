"""Single ops as regions, which is how every device that compiles kernels runs them."""

from __future__ import annotations

from functools import lru_cache

from lamina.base.bounded_cache import memoized
from lamina.core import primitives as p
from lamina.core.dtypes import dtype as DType
from lamina.core.graphs.schedule import Call, Place
from lamina.core.primitives.region import Literal, Region, RegionStep, step_for
from lamina.devices.common.lowered import Lowered


def stages(region: Region) -> list[int]:
    """For each value, how many reductions must finish, one after another, before it is known."""
    known = [0] * len(region.inputs)
    for number, step in enumerate(region.steps, len(known)):
        latest = max([known[x] for x in step.operands if not isinstance(x, Literal)], default=0)
        known.append(latest + (number in region.reductions))
    return known


def lower_fusion(program: Lowered, call: Call) -> None:
    program.run_region(call.params["region"], call.inputs, call.outputs, call.params["space"], call.params["axes"])


@memoized
def _of_one_step(step: RegionStep, *inputs: DType) -> Region:
    return Region(inputs, (step,), (len(inputs),))


def lower_single(program: Lowered, call: Call) -> None:
    """One elementwise op or reduction, as a region of one step."""
    specs, axes = [place.spec for place in call.inputs], call.params.get("axes")
    step = step_for(call.primitive, range(len(specs)), specs, call.params)
    region = _of_one_step(step, *[spec.dtype for spec in specs])
    shape = call.outputs[0].spec.shape if axes is None else specs[0].shape
    program.run_region(region, call.inputs, call.outputs, shape, axes or ())


@lru_cache
def _copying(source: DType, destination: DType) -> Region:
    return Region((source,), (RegionStep(p.convert, (0,), (destination,), destination),), (1,))


def copy(program: Lowered, source: Place, destination: Place) -> None:
    """Copy a tensor or a number, broadcasting and converting it."""
    if not source.coincides(destination):
        region = _copying(source.spec.dtype, destination.spec.dtype)
        program.run_region(region, [source], [destination], destination.spec.shape)


@lru_cache
def _adding(source: DType, destination: DType) -> Region:
    return Region((source,), (RegionStep(p.sum, (0,), (source,), destination),), (1,))


def add_up(program: Lowered, source: Place, destination: Place, axes: tuple[int, ...]) -> None:
    region = _adding(source.spec.dtype, destination.spec.dtype)
    program.run_region(region, [source], [destination], source.spec.shape, axes)
