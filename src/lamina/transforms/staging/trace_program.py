"""Running what a traced function recorded, for inputs of one set of sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lamina.base.bounded_cache import BoundedCache
from lamina.compiler.options import Options
from lamina.compiler.program import Program
from lamina.compiler.recorder import Recorder
from lamina.compiler.runtime import program_for
from lamina.compiler.segment import Segment, replay
from lamina.core.dispatch import execute, overwrite, plan_cache, state, unobserved
from lamina.core.graphs.schedule import check_writable
from lamina.core.memory.numpy_views import as_array
from lamina.core.memory.storage import Storage
from lamina.core.recording.symbols import Symbol, Values, pinned
from lamina.core.spec import Spec
from lamina.core.tensor import Tensor, allocate, make_tensor
from lamina.transforms.staging.trace_inputs import has_strides
from lamina.transforms.staging.trace_memory import overlapping
from lamina.transforms.staging.trace_recorder import Recording, TraceError, group_of

# Kept here and not on the function, so that they go when a setting that plans depend on changes.
_programs: BoundedCache[Program] = plan_cache("traced plans", 512)


def _view(origin: Tensor, offset: int, spec: Spec) -> Tensor:
    return make_tensor(origin._storage, origin._offset + offset, spec, origin._counter)


def _fitted(x: Tensor, spec: Spec) -> Tensor:
    """The tensor, or a copy with the strides that were traced. A conjugate's view cannot be written directly."""
    if not x._is_conj_or_neg and (x._spec is spec or has_strides(x._spec, spec.strides)):
        return x
    with unobserved():
        return overwrite(allocate(spec), x)


class SizedProgram:
    """`values` are those of the symbols that follow from the sizes. `paths` name the inputs."""

    def __init__(self, name: str, paths: Sequence[str], recording: Recording, values: Values, options: Options) -> None:
        self._name, self._paths, self._options, self._key = name, paths, options, object()
        self.specs, self.segment, self.values = recording.specs, recording.segment, values
        self._roots, self._results = recording.roots, recording.results
        # A symbol of an outer trace may outlast it here.
        self._sources = [x if getattr(x, "table", None) is recording.symbols else pinned(x) for x in recording.sources]
        self._written = [number for number, root in enumerate(self._roots) if root.versions]
        sources = list(enumerate(self._sources))
        self._from_inputs = [(number, *x) for number, x in sources if type(x) is tuple and x[0] < len(self.specs)]
        self._from_values = [(number, x.number) for number, x in sources if isinstance(x, Symbol)]
        self._closed: list[Tensor] | None = None

    def compile(self) -> None:
        if self.segment.steps and not isinstance(state.executor, Recorder):
            self._program(self.segment)

    def _settle(self, closed: list[Tensor]) -> None:
        """Work out the arguments that are the same on every call."""
        origins = [*[root.origin for root in self._roots[: len(self.specs)]], *closed]
        self._arguments = [
            _view(origins[x[0]], x[1], origins[x[0]]._spec) if type(x) is tuple else x for x in self._sources
        ]
        self._closed_storages = {x._storage for x in closed}
        self._closed = closed

    def run(self, given: Sequence[Tensor], closed: list[Tensor], values: Values, fits: bool = False) -> list[Tensor]:
        """`closed` are the origins of the other roots. With `fits`, the inputs are known to have the very specs."""
        if closed is not self._closed:
            self._settle(closed)
        tensors = given if fits else list(map(_fitted, given, self.specs))
        origins = [*tensors, *closed]
        arguments = self._arguments.copy()
        for number, root, offset in self._from_inputs:
            arguments[number] = _view(tensors[root], offset, tensors[root]._spec) if offset else tensors[root]
        for number, symbol in self._from_values:
            arguments[number] = values[symbol]
        created: dict[int, Storage] = {}
        if self._written:
            self._run_with_writes(given, origins, arguments, created)
        elif self.segment.steps:
            self._run(self.segment, arguments, created)
        results = []
        for is_created, number, offset, spec in self._results:
            if is_created:
                results.append(make_tensor(created[number], offset, spec))
            elif number < len(given) and spec is self.specs[number] and not offset:
                results.append(given[number].detach())
            else:
                results.append(_view(origins[number], offset, spec))
        return results

    def _check_copies(self, given: Sequence[Tensor], origins: Sequence[Tensor]) -> None:
        """A copy would not see a write through another root, nor that root a write to the copy."""
        actual = [*given, *origins[len(given) :]]
        for number, x in enumerate(given):
            for other, y in enumerate(actual) if origins[number] is not x else ():
                is_written = number in self._written or other in self._written
                may_overlap = x._storage is y._storage or (x._storage.is_exposed and y._storage.is_exposed)
                if other == number or not is_written or not may_overlap or not x._storage.has_memory:
                    continue
                if x.device.is_accelerator or np.shares_memory(
                    as_array(x), as_array(y) if other < len(given) else y._storage.bytes()
                ):
                    raise TraceError(
                        f"{self._name}: argument {self._paths[number]} shares memory with another tensor, and one of "
                        f"them is written, so it needs the strides {self.specs[number].strides}, not {x._spec.strides}"
                    )

    def _run_with_writes(
        self, given: Sequence[Tensor], origins: list[Tensor], arguments: list[Any], created: dict[int, Storage]
    ) -> None:
        segment, written = self.segment, [origins[number] for number in self._written]
        for number in self._written:
            if number < len(given) and origins[number] is not given[number]:
                check_writable(self._name, given[number]._spec)
        self._check_copies(given, origins)
        storages = self._closed_storages.union([x._storage for x in origins[: len(given)]])
        if len(storages) < len(origins) or any(x._storage.is_exposed for x in written):
            groups = overlapping(self._roots, origins)
            if any(len(group) > 1 for group in groups):
                segment = segment._replace(written=tuple(map(group_of, groups)))
        try:
            self._run(segment, arguments, created)
        finally:
            for number, x in zip(self._written, written):
                x._storage.writes += 1
                for counter in [x._counter] if number < len(given) else self._roots[number].versions:
                    counter.version += 1
                if number < len(given) and x is not given[number]:
                    with unobserved():
                        overwrite(given[number], x)

    def _program(self, segment: Segment) -> Program:
        key = self._key if segment is self.segment else (self._key, segment.written)
        return _programs.get(key) or _programs.put(key, program_for(segment, self._options))

    def _run(self, segment: Segment, arguments: list[Any], created: dict[int, Storage]) -> None:
        if (executor := state.executor) is not None:
            if isinstance(executor, Recorder) and segment is self.segment:
                return replay(segment, arguments, created, execute)  # its steps then fuse with their neighbours
            executor.flush()
        self._program(segment).run(arguments, created)
