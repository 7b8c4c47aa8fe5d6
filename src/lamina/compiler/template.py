"""The passes' work on a segment, done once for all the segments that differ from it only in sizes.

The first segment of a form is compiled for its own sizes. Once another has come, the sizes that changed become extents,
with one extent for those that have always been equal. Whatever a pass learns about an extent becomes a guard. So for
sizes that pass the guards, a template is the very graph that the passes would make, whichever sizes came first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from lamina.base.bounded_cache import BoundedCache
from lamina.compiler.constants import Constant
from lamina.compiler.options import Options
from lamina.compiler.outline import SizedSegment, outline_of
from lamina.compiler.passes.functionalize import functionalize
from lamina.compiler.pipeline import Log, optimize
from lamina.compiler.rewriting import Context
from lamina.compiler.segment import Segment
from lamina.core.dispatch import plan_cache
from lamina.core.graphs.extent import Extents, decided, has_extents
from lamina.core.graphs.graph import Graph, Value
from lamina.core.graphs.schedule import Place

# A form has a template for each set of answers to the guards, and only its latest are tried.
_MOST_VARIANTS = 32


class Template:
    """A graph after the passes, and where its inputs and outputs lie: see `Functional`. Any size may be an extent."""

    def __init__(self, segment: Segment | SizedSegment, context: Context, log: Log | None = None) -> None:
        graph, self.inputs, self.written, self.created = functionalize(segment)
        if log:
            log("functionalize", graph)
        self.infers = not any(plan.is_tracked for plan, _, _ in segment.walk())
        context.fixed = {x for x in graph.inputs[len(self.written) :] if self.infers and not x.spec.is_number}
        places = dict[Value, Place](zip(graph.inputs, self.inputs))
        self.graph, constants = optimize(graph, context, self.written, log)
        self.constants = [Constant(each, [places[x] for x in each.inputs], context) for each in constants]


class _Variant:
    """A template with extents, and the sizes that it serves."""

    def __init__(self, segment: Segment, context: Context, sizes: list[Any], groups: list[int | None]) -> None:
        self._extents = Extents(is_exact=True)
        # A position among the sizes for each extent.
        self._free = [*{group: position for position, group in enumerate(groups) if group is not None}.items()]
        numbers = {group: number for number, (group, _) in enumerate(self._free)}
        fixed = [size for size, group in zip(sizes, groups) if group is None]
        following = iter(range(len(numbers), len(sizes)))
        # Where to find each size, in a list of the free ones and then the fixed ones.
        self._fixed, self._sources = fixed, [next(following) if group is None else numbers[group] for group in groups]
        sized = SizedSegment(segment, self._spread([self._extents.any(sizes[position]) for _, position in self._free]))
        self.template = Template(sized, context, lambda _, graph: _guard_against_merging(graph))
        _guard_apart((x.buffer, (x.spec.shape, x.spec.strides)) for x in self.template.inputs)

    def _spread(self, free: list[Any]) -> list[Any]:
        return [*map((free + self._fixed).__getitem__, self._sources)]

    def evaluate(self, sizes: list[Any]) -> list[Any] | None:
        """The value of each extent, or None if the template does not serve these sizes."""
        free = [sizes[position] for _, position in self._free]
        return self._extents.evaluate(free) if self._spread(free) == sizes else None


def _guard_against_merging(graph: Graph) -> None:
    """Repeated work is found by hashing, which compares nothing that differs, and so leaves no guard that it does."""
    _guard_apart(((x.primitive, *x.inputs), tuple([x.params[key] for key in sorted(x.params)])) for x in graph.nodes)
    numbers = {x for node in graph.nodes for x in node.inputs if x.constant is not None and not x.is_literal}
    _guard_apart((x.spec, x.constant) for x in numbers)


def _guard_apart(pairs: Iterable[tuple[Any, Any]]) -> None:
    """Guard that, of the sizes or nested tuples that come with one key, no more are equal than now."""
    alike = defaultdict(list)
    for key, sized in pairs:
        alike[key].append(sized)
    for group in map(tuple, alike.values()):
        if len(group) > 1 and has_extents(group):
            decided(_count_distinct, *group)


def _count_distinct(*items: Any) -> int:
    return len(set(items))


class _History(NamedTuple):
    """What is known of the segments of one form."""

    first: list[Any]
    # For each size, None if it has never changed, or else a number that it shares with those that it always equalled.
    groups: list[int | None]
    # Keys in `variants`, the latest first.
    keys: Sequence[object] = ()

    def regrouped(self, sizes: list[Any]) -> list[int | None]:
        numbers: dict[Any, int] = {}
        return [
            None if group is None and old == new else numbers.setdefault((group, repr(old), repr(new)), len(numbers))
            for group, old, new in zip(self.groups, self.first, sizes)
        ]


_histories: BoundedCache[_History] = plan_cache("outlines", 512)
variants: BoundedCache[_Variant] = plan_cache("templates", 256)


def template_for(segment: Segment, options: Options, log: Log | None = None) -> tuple[Template, Sequence[Any]]:
    """A template that serves the segment, and the values of its extents."""
    context = Context(segment.steps[0][0].schedule.device, options, set())
    if log or options.autotunes:  # a measurement holds for its own sizes alone
        return Template(segment, context, log), ()
    form, sizes = outline_of(segment)
    history = _histories.get((form, options)) or _histories.put((form, options), _History(sizes, [None] * len(sizes)))
    if sizes == history.first and not history.keys:
        return Template(segment, context), ()
    for variant in filter(None, map(variants.get, history.keys)):
        if (values := variant.evaluate(sizes)) is not None:
            return variant.template, values
    groups, key = history.regrouped(sizes), object()
    variant = variants.put(key, _Variant(segment, context, sizes, groups))
    _histories.put((form, options), _History(history.first, groups, (key, *history.keys[: _MOST_VARIANTS - 1])))
    return variant.template, variant.evaluate(sizes)  # type: ignore[return-value]
