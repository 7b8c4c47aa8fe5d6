"""A segment, compiled: one call that runs all of it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any
from weakref import ref

from lamina.compiler import tuning
from lamina.compiler.options import Options
from lamina.compiler.passes.functionalize import functionalize
from lamina.compiler.passes.layouts import CONVOLUTIONS
from lamina.compiler.pipeline import Log, fused, optimize
from lamina.compiler.reordered import Reordering, natural_specs
from lamina.compiler.rewriting import Context
from lamina.compiler.segment import Segment, replay
from lamina.core import primitives as p
from lamina.core.dispatch import state
from lamina.core.errors import VALUE_ERRORS, OutOfMemoryError
from lamina.core.graphs.graph import Graph, Value
from lamina.core.graphs.schedule import Place, Schedule
from lamina.core.memory.pool import host_pool
from lamina.core.memory.storage import Storage
from lamina.core.memory.weight_memory import cut
from lamina.core.plan import launcher_for
from lamina.core.replacements import replacements, revisions
from lamina.core.spec import NUMBER_SPECS, Spec, intern
from lamina.core.tensor import Tensor, allocate, make_tensor

_PRODUCTS = (p.contract, *CONVOLUTIONS)
# Enough for a filter's three forms, of which Winograd's take 4 and 1.8 times its size.
_COPIES_OF_A_WEIGHT = 8
# Weights of this size stream from memory on each run.
_LARGE_MODEL_BYTES = 16 << 20


class _Constant:
    """A value that depends on weights alone. It is kept on their storage, and made again when one of them is written.

    Programs for other shapes find it there too, and it goes when the weights do.
    """

    def __init__(self, graph: Graph, places: list[Place], context: Context) -> None:
        result = graph.outputs[0].spec
        self.spec, self.arguments = intern(result.dtype, context.device, result.shape), [x.buffer for x in places]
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
        for number in reversed(self.arguments):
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


def _forget_oldest(kept: dict[Any, Any], weight_bytes: int) -> None:
    """Bound the copies of one weight. Each length of `x @ table[:n].T` has its own, which no other will use."""
    sizes = {key: copy._spec.nbytes for key, (_, copy) in kept.copy().items()}
    excess = sum(sizes.values()) - _COPIES_OF_A_WEIGHT * weight_bytes
    for key in [*sizes][:-1]:
        if excess <= 0:
            return
        kept.pop(key, None)
        excess -= sizes[key]


class Program:
    """Runs a segment on any arguments that it could have been recorded with."""

    def __init__(self, segment: Segment, options: Options, log: Log | None = None) -> None:
        self.segment = segment
        graph, inputs, written, created = functionalize(segment)
        if log:
            log("functionalize", graph)
        given: dict[Any, Spec] = {
            x: spec for _, operands, _ in segment.walk() for x, spec in operands if type(x) is int
        }
        device = segment.steps[0][0].schedule.device
        infers = not any(step[0].is_tracked for step in segment.steps)
        fixed = {x for x in graph.inputs[len(written) :] if infers and not x.spec.is_number}
        context, places = Context(device, options, fixed), dict[Value, Place](zip(graph.inputs, inputs))
        graph, constants = optimize(graph, context, written, log)
        self.constants = [_Constant(each, [places[x] for x in each.inputs], context) for each in constants]
        if device.type == "cpu" and sum([each.spec.nbytes for each in self.constants]) >= _LARGE_MODEL_BYTES:
            for each in self.constants:
                each.wants_huge_pages = True

        specs = [*[given[number] for number in range(len(given))], *[each.spec for each in self.constants]]
        eager = created
        if not infers and any(node.hints and node.hints.order for node in graph.nodes):
            trial = Schedule(device, specs)
            trial.keeps_order = True
            created = natural_specs(graph, trial, [*inputs, *trial.given[len(given) :]], eager)
        self.reorderings = [None if new is old else Reordering(new) for new, old in zip(created, eager)]
        self.schedule = schedule = Schedule(device, [*specs, *created])
        schedule.new_buffers = len(created)
        schedule.keeps_order = "choose_layouts" not in options.disabled
        schedule.shares_memory = "plan_memory" not in options.disabled
        schedule.runs_natively = "native_loop" not in options.disabled
        kept, new = schedule.given[len(given) :][: len(constants)], schedule.given[len(given) + len(constants) :]
        schedule.lay_out(graph, (), [*inputs, *kept], [*[inputs[number] for number in written], *new])
        if options.autotunes and device.backend.tilings:
            schedule.calls = [
                tuning.tile_by_measuring(schedule, x) if x.primitive in _PRODUCTS else x for x in schedule.calls
            ]
        self.launch = launcher_for(schedule)
        self.created = [(device.backend.allocator(spec.nbytes), spec) for spec in created]

    def distrust_exposed(self, arguments: list[Any]) -> None:
        """For arguments that were not copied as they were recorded: another library may have written a weight."""
        for constant in self.constants:
            for number in constant.arguments:
                if isinstance(x := arguments[number], Tensor) and x._storage.is_exposed:
                    x._storage.writes += 1

    def run(self, arguments: list[Any], created: dict[int, Storage]) -> None:
        if not self.attempt(arguments, created):
            replay(self.segment, arguments, created)

    def attempt(self, arguments: list[Any], created: dict[int, Storage]) -> bool:
        """Whether it ran. If not, it wrote nothing: op by op, the writes before a failure land, and eager code's error
        is raised. That also needs less memory at once.
        """
        taken: dict[Any, int] = {}
        try:
            results = [make_tensor(allocate(), 0, spec) for allocate, spec in self.created]
            if self.launch is not None:
                launch = self.launch if state.profiler is None else state.profiler.launcher(self.schedule)
                launch(*arguments, *[each.value(arguments, taken) for each in self.constants], *results)
        except (*VALUE_ERRORS, OutOfMemoryError, MemoryError):
            return False
        for number, result, reordering in zip(self.segment.live, results, self.reorderings):
            created[number] = result._storage if reordering is None else reordering(result)
        return True
