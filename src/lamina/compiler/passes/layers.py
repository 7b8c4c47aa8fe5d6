"""Finding the convolutions that are layers of a network, for which an algorithm that rounds differently will do.

Winograd's errors are relative to a whole tile, so it turns an exact zero into a small number of either sign. A square
root or `== 0` would notice; a normalization or an activation does not. This goes by the recorded ops, since in a graph
of primitives those are arithmetic like any other.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from lamina.compiler.outline import SizedSegment
from lamina.compiler.segment import Reference, Segment
from lamina.core.plan import Plan
from lamina.core.spec import Spec

_CONVOLUTIONS = ("convolution", "conv_transpose")
# These save their result for backward, and the other normalizations and activations their operand.
_SAVING_RESULTS = frozenset(("relu", "sigmoid", "tanh"))
_ENDS = _SAVING_RESULTS.union(
    """batch_norm frozen_batch_norm group_norm instance_norm instance_statistics layer_norm rms_norm
    elu gelu glu hardsigmoid hardswish hardtanh leaky_relu mish prelu silu softplus""".split()  # noqa: SIM905
)
# What may lie between a layer and its end: a bias or a residual sum, a scale, a pool, dropout, or a copy.
_PASSAGES = frozenset(
    """add sub mul div avg_pool max_pool pooled_values dropout concatenate convert fill reshape""".split()  # noqa: SIM905
)


class Layers(NamedTuple):
    """The numbers of a segment's steps."""

    # Those whose image goes only to normalizations and activations. In backward, that image is a gradient.
    by_image: set[int]
    # The backward steps whose cotangent comes from one.
    by_cotangent: set[int]


class _Step(NamedTuple):
    """An op, or its backward, with the numbers of the storages that the segment creates. None is any other."""

    # None for a user's op, which may do anything under any name.
    name: str | None
    plan: Plan
    reads: list[int | None]
    writes: list[tuple[int | None, Spec]]

    @property
    def is_division(self) -> bool:
        return self.name == "div" and not self.plan.is_backward

    @property
    def is_passage(self) -> bool:
        """A cast to integers would notice an error near zero, and a division by an image could magnify it."""
        if self.name not in _PASSAGES or not all(spec.dtype.is_floating_point for _, spec in self.writes[:1]):
            return False
        return not self.is_division or all(size == 1 for size in self.plan.operands[1].shape[-2:])


def _storage(reference: Reference) -> int | None:
    return reference[0] if isinstance(reference, tuple) else None


def _steps(segment: Segment | SizedSegment) -> Iterable[_Step]:
    for plan, operands, first in segment.walk():
        start, fresh = len(plan.operands), [(first + n, spec) for n, (spec, _) in enumerate(plan.fresh)]
        reads = [_storage(x) for x, _ in operands[:start]]
        writes = [(_storage(x), spec) for x, spec in operands[start:]]
        yield _Step(plan.op.name if plan.op and plan.op.is_built_in else None, plan, reads, [*writes, *fresh])


def _by_image(steps: list[_Step], live: Iterable[int]) -> set[int]:
    """Walk backwards, keeping for each storage whether all its later readers are ends. One without any is absent."""
    sizes = {storage: spec.numel for step in reversed(steps) for storage, spec in step.writes}
    found, escaping, only_ends = set(), {None, *live}, dict[int | None, bool]()
    for number, step in reversed(list(enumerate(steps))):
        result = step.writes[0][0] if step.writes else None  # any others are indices, statistics or weights' gradients
        fate = False if result in escaping else only_ends.get(result)
        if step.name in _CONVOLUTIONS and fate:
            found.add(number)
        for storage, spec in step.writes:
            if storage is not None and spec.numel == sizes[storage]:  # the earlier values are gone
                only_ends.pop(storage, None)
                escaping.discard(storage)
        if step.name in _PASSAGES and fate is None:
            continue
        is_harmless = step.name in _ENDS or (step.is_passage and bool(fate))
        for position, storage in enumerate(step.reads):
            is_divisor = step.is_division and position == 1
            only_ends[storage] = only_ends.get(storage, True) and is_harmless and not is_divisor
        if step.name in _ENDS - _SAVING_RESULTS and step.plan.is_tracked and not step.plan.is_backward:
            escaping.difference_update({step.reads[0]} - {None})  # it is the tape that keeps this alive
    return found


def _by_cotangent(steps: list[_Step]) -> set[int]:
    found, from_ends = set(), set[int | None]()
    for number, step in enumerate(steps):
        if step.name in _CONVOLUTIONS and step.plan.is_backward and step.reads[-1] in from_ends:
            found.add(number)
        passes_on = step.name in _PASSAGES and not from_ends.isdisjoint(step.reads)
        if passes_on or (step.name in _ENDS and step.plan.is_backward):
            from_ends.update([storage for storage, _ in step.writes if storage is not None])
    return found


def find_layers(segment: Segment | SizedSegment) -> Layers:
    if not any(plan.op and plan.op.name in _CONVOLUTIONS for plan, _, _ in segment.walk()):
        return Layers(set(), set())
    steps = list(_steps(segment))
    by_image, by_cotangent = _by_image(steps, segment.live), _by_cotangent(steps)
    return Layers({n for n in by_image if n in by_cotangent or not steps[n].plan.is_backward}, by_cotangent)
