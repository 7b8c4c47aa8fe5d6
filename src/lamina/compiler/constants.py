"""Values that depend on weights alone, such as packed filters, and are kept from one run to the next."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from operator import call
from types import NoneType
from typing import Any
from weakref import ref

from lamina.compiler.pipeline import fused
from lamina.compiler.rewriting import Context, Rewriter
from lamina.core.dispatch import state
from lamina.core.graphs.extent import has_extents
from lamina.core.graphs.graph import Graph
from lamina.core.graphs.schedule import Place, Schedule
from lamina.core.memory.pool import host_pool
from lamina.core.memory.storage import Storage
from lamina.core.memory.weight_memory import cut
from lamina.core.plan import launcher_for
from lamina.core.replacements import replacements, revisions
from lamina.core.spec import NUMBER_SPECS, intern
from lamina.core.tensor import Tensor, allocate, make_tensor

# Enough for a filter's three forms, of which Winograd's take 4 and 1.8 times its size.
_COPIES_OF_A_WEIGHT = 8


class Constant:
    """A template's graph of weights alone. Unless it depends on an extent, the template's programs share its value."""

    def __init__(self, graph: Graph, places: list[Place], context: Context) -> None:
        self._graph, self._places, self._context = graph, places, context
        numbers = [x.constant for node in graph.nodes for x in node.inputs]
        params = [x for node in graph.nodes for x in node.params.values()]
        is_sized = has_extents((*numbers, *params, *[(x.spec.shape, x.spec.strides) for x in places]))
        self._shared = None if is_sized else KeptValue(graph, [x.at(()) for x in places], context)

    def at(self, sizes: Sequence[Any]) -> KeptValue:
        if self._shared is not None:
            return self._shared
        rewriter, places = Rewriter(), [x.at(sizes) for x in self._places]
        with rewriter.writing():
            graph = rewriter.graph(rewriter.copy(self._graph, [rewriter.placeholder(x.spec) for x in places], sizes))
        return KeptValue(graph, places, self._context)


class KeptValue:
    """A value that depends on weights alone. It is kept on the largest, and made again when one of them is written.

    Programs for other shapes find it there too, and it goes when the weights do.
    """

    def __init__(self, graph: Graph, places: list[Place], context: Context) -> None:
        result = graph.outputs[0].spec
        self.spec, self.arguments = intern(result.dtype, context.device, result.shape), [x.buffer for x in places]
        self.weights = [x.buffer for x in places if not x.spec.is_number]
        self._largest_last = [x.buffer for x in sorted(places, key=lambda x: x.spec.numel)]
        kernels = tuple([(node.primitive, replacements.get(node.primitive)) for node in graph.nodes])
        # A set keeps its hash, which every run needs several times.
        self.key = frozenset([(sys.intern(f"{graph}{[place.spec.strides for place in places]}"), kernels)])
        self.schedule = schedule = Schedule(context.device, [*[place.spec for place in places], self.spec])
        schedule.lay_out(fused(graph, context), (), schedule.given[:-1], schedule.given[-1:])
        self.launch: Any = None
        self.own: dict[Any, Any] = {}
        # Set for a large model. Only the first copy goes there, since one that is made again may not last.
        self.wants_huge_pages = False

    def _memory(self) -> Tensor:
        if not self.wants_huge_pages:
            return allocate(self.spec)
        memory = cut(self.spec.nbytes)
        return make_tensor(Storage(memory.ctypes.data, memory.nbytes, memory), 0, self.spec)

    def value(self, arguments: Sequence[Any], taken: dict[Any, int]) -> Tensor:
        """`taken` counts the entries that this run has used, so that parts of one weight do not evict each other."""
        kept, stamp = self.own, revisions() if replacements else []
        for number in self._largest_last:
            if type(x := arguments[number]) in NUMBER_SPECS:
                stamp.append(repr(x))
                continue
            stamp += ref(storage := x._storage), storage.writes, x._offset
            try:
                kept = storage.derived
            except AttributeError:
                kept = storage.derived = {}
        place = id(kept), self.key
        count = taken[place] = taken.get(place, -1) + 1
        if (known := kept.get(key := (self.key, count))) is None or known[0] != stamp:
            operands = [*map(arguments.__getitem__, self.arguments)]
            is_first, known = known is None, (stamp, self._memory())
            idle_bytes = host_pool.statistics().idle_bytes if is_first else None
            if state.profiler is not None:
                state.profiler.launcher(self.schedule)(*operands, known[1])
            elif (launch := self.launch or launcher_for(self.schedule)) is not None:
                self.launch = launch
                launch(*operands, known[1])
            kept[key] = known
            if is_first and kept is not self.own:
                _forget_oldest(kept, storage.nbytes)
            if idle_bytes is not None:  # unless the weights change, nothing will want this work's memory again
                host_pool.trim(idle_bytes)
        self.wants_huge_pages = False
        return known[1]


class KeptValues(list[KeptValue]):
    """Those of one program. While their weights and numbers are as on the last run, it finds them all at once."""

    def __init__(self, values: Iterable[KeptValue]) -> None:
        super().__init__(values)
        self._weights = sorted({number for each in self for number in each.weights})
        self._numbers = sorted({number for each in self for number in each.arguments}.difference(self._weights))
        self._latest: tuple[Any, list[ref[Tensor]]] = None, []

    def values(self, arguments: Sequence[Any]) -> list[Any]:
        # -0.0 equals 0.0, and so does a complex number's part.
        stamp = [x if x and type(x) is not complex else repr(x) for x in map(arguments.__getitem__, self._numbers)]
        latest, references = self._latest
        for number in self._weights:
            storage = (x := arguments[number])._storage
            if storage.outsiders and storage.is_exposed:  # another library may have written it
                storage.writes += 1
            stamp += ref(storage), storage.writes, x._offset
        if stamp == latest and not replacements:
            found: list[Any] = [*map(call, references)]
            if NoneType not in map(type, found):
                return found
        taken: dict[Any, int] = {}
        found = [each.value(arguments, taken) for each in self]
        self._latest = stamp, [ref(each) for each in found]
        return found


def _forget_oldest(kept: dict[Any, Any], weight_bytes: int) -> None:
    """Bound the copies of one weight. Each length of `x @ table[:n].T` has its own, which no other will use."""
    sizes = {key: copy._spec.nbytes for key, (_, copy) in kept.copy().items()}
    excess = sum(sizes.values()) - _COPIES_OF_A_WEIGHT * weight_bytes
    for key in [*sizes][:-1]:
        if excess <= 0:
            return
        kept.pop(key, None)
        excess -= sizes[key]
