"""Lowering a call once for all its repeats. A model's layers, or a loop's steps, differ only in where their data is."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from lamina.core.graphs.schedule import Call, Place, Schedule
from lamina.devices.cpu.runtime.program import CpuProgram, Params
from lamina.kernel.jit import Kernel


@dataclass
class _Lowering:
    """What was asked of the program while one call was lowered."""

    # The call's buffers in order, each with the offset of its first operand there.
    starts: dict[int, int]
    temporaries: list[Place] = field(default_factory=list)
    launches: list[tuple[Kernel, Sequence[Place], Params, dict[str, Any]]] = field(default_factory=list)
    takes_epilogue: bool = False


class RepeatingProgram(CpuProgram):
    """Gives each call the launches of the first that was like it, moved to its own buffers."""

    def __init__(self, schedule: Schedule, run_region: Callable[..., None]) -> None:
        super().__init__(schedule, run_region)
        self._lowering = _Lowering({})

    def calls(self) -> Iterator[Call]:
        """Only the first of each kind."""
        known: dict[Hashable, _Lowering] = {}
        for call in super().calls():
            starts, epilogue = dict[int, int](), self.epilogue
            key = self._form(call, starts), epilogue and (self._form(epilogue.call, starts), epilogue.is_last_reader)
            if (earlier := known.get(key)) is not None:
                self._repeat(earlier, starts)
                continue
            self._lowering = lowering = _Lowering(starts)
            before = len(self.launches)
            yield call
            lowering.takes_epilogue = self.epilogue is not epilogue
            if len(self.launches) - before == len(lowering.launches):  # and so none is a step on the host
                known[key] = lowering

    def temporary(self, *arguments: Any, **keywords: Any) -> Place:
        self._lowering.temporaries.append(place := super().temporary(*arguments, **keywords))
        return place

    def launch(self, kernel: Kernel, operands: Sequence[Place], params: Params, **settings: Any) -> None:
        self._lowering.launches.append((kernel, operands, params, settings))
        super().launch(kernel, operands, params, **settings)

    def _form(self, call: Call, starts: dict[int, int]) -> Hashable:
        """All that a lowering may depend on: which operands share memory and how, but not where that is."""
        form: list[Any] = [call.primitive, call.hints, *call.params.items(), len(call.inputs)]
        for buffer, offset, spec, constant in (*call.inputs, *call.outputs):
            form += spec.dtype, spec.is_number, spec.shape, spec.strides
            if buffer < 0:
                form += buffer, offset, repr(constant)
            elif buffer in starts:
                form += [*starts].index(buffer), offset - starts[buffer], None
            else:
                starts[buffer] = offset
                form += None, None, buffer in self._temporaries
        return tuple(form)

    def _repeat(self, earlier: _Lowering, starts: dict[int, int]) -> None:
        moves = {old: (new, to - start) for (old, start), (new, to) in zip(earlier.starts.items(), starts.items())}
        for place in earlier.temporaries:
            moves[place.buffer] = self._reserve(place.spec.nbytes), 0
        for kernel, operands, params, settings in earlier.launches:
            moved = []
            for buffer, offset, spec, constant in operands:
                buffer, shift = moves[buffer] if buffer >= 0 else (buffer, 0)
                moved.append(Place(buffer, offset + shift, spec, constant))
            super().launch(kernel, moved, params, **settings)
        if earlier.takes_epilogue:
            self.epilogue = None
