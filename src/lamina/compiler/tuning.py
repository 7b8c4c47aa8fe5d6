"""Choosing by measurement. Winners are kept on disk beside the kernels, for this processor and thread count."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import llvmlite.binding as llvm

from lamina.compiler.rewriting import Context, Rewriter
from lamina.core import layout
from lamina.core.determinism import determinism
from lamina.core.device import device as Device
from lamina.core.graphs.graph import Graph, Hints
from lamina.core.graphs.schedule import Call, Place, Schedule
from lamina.core.memory.numpy_views import assign
from lamina.core.plan import launcher_for
from lamina.core.spec import intern
from lamina.core.tensor import make_tensor
from lamina.devices.cpu.runtime.threads import get_num_threads
from lamina.kernel import object_cache
from lamina.kernel.target import host_target
from lamina.version import __version__

_SECONDS, _LEAST_RUNS = 0.03, 3

# The whole pipeline, through which a pass runs each candidate before it is measured.
Optimize: TypeAlias = Callable[[Graph, Context, list[int]], tuple[Graph, list[Graph]]]

# The choices that this process has used, whatever its processor and threads, for a checkpoint to hold.
record: dict[str, int] = {}
_adopted: dict[str, int] = {}


def adopt(choices: Mapping[str, int]) -> None:
    """Choose as an earlier run did, since another choice could give other bits."""
    record.update(choices)
    _adopted.update(choices)


def _winner(device: Device, question: Any, choices: Sequence[int], schedule_for: Callable[[int], Schedule]) -> int:
    key = object_cache.key("choice", repr((device.type, question, choices, __version__)))
    record[key] = _adopted[key] if key in _adopted else _measured(device, question, choices, schedule_for)
    return record[key]


def _measured(device: Device, question: Any, choices: Sequence[int], schedule_for: Callable[[int], Schedule]) -> int:
    """The choice whose schedule runs fastest. They take turns, so that noise falls on all alike."""
    machine = llvm.get_host_cpu_name(), host_target(), get_num_threads(), __version__
    hardware = (device.accelerator.description, __version__) if device.is_accelerator else machine
    key = object_cache.key("tuning", repr((question, choices, hardware)))
    if (stored := object_cache.read(key)) is not None:
        return int(stored)
    runs = {choice: _runnable(schedule_for(choice)) for choice in choices}
    best, rounds, deadline = dict.fromkeys(choices, float("inf")), 0, time.perf_counter() + _SECONDS * len(choices)
    while rounds < _LEAST_RUNS or time.perf_counter() < deadline:
        for choice, run in runs.items():
            start = time.perf_counter()
            run()
            best[choice] = min(best[choice], time.perf_counter() - start)
        rounds += 1
    winner = min(choices, key=best.__getitem__)
    object_cache.write(key, str(winner).encode())
    return winner


def _runnable(schedule: Schedule) -> Callable[[], Any]:
    specs = [*[place.spec for place in schedule.given], *[schedule.created[number] for number in schedule.returned]]
    arguments = [make_tensor(schedule.device.backend.allocator(spec.nbytes)(), 0, spec) for spec in specs]
    for argument in arguments:
        assign(argument, 1)
    launch = launcher_for(schedule)

    def run() -> None:
        if launch is not None:
            launch(*arguments)
        schedule.device.synchronize()

    return run


def fastest(
    context: Context,
    optimize: Optimize,
    question: Any,
    build: Callable[..., Any],
    operands: Sequence[Any],
    choices: Sequence[int],
    is_fixed: bool,
) -> int:
    """The choice for which `build(*operands, choice)` runs fastest, once optimized. The last operand may be fixed."""
    options = context.options._replace(disabled=context.options.disabled | {"choose_convolutions"})

    def schedule_for(choice: int) -> Schedule:
        rewriter = Rewriter()
        with rewriter.writing():
            graph: Graph = rewriter.graph([build(*[rewriter.placeholder(x._spec) for x in operands], choice)])
        graph, _ = optimize(graph, Context(context.device, options, set(graph.inputs[-1:] if is_fixed else ())), [])
        schedule = Schedule(context.device, [intern(x.spec.dtype, context.device, x.spec.shape) for x in graph.inputs])
        schedule.lay_out(graph, (), schedule.given, [])
        return schedule

    if len(choices) == 1 or determinism.is_required or not context.device.backend.tilings:
        return choices[0]
    question = question, getattr(build, "func", build).__name__, operands[0].dtype
    return _winner(context.device, question, choices, schedule_for)


def tile_by_measuring(schedule: Schedule, call: Call) -> Call:
    """A product, with the tiling that runs it fastest on the layouts that it has."""
    if determinism.is_required:  # another run could measure another winner, which rounds differently
        return call
    places = [*call.inputs, *call.outputs]

    def schedule_for(tiling: int) -> Schedule:
        lows = [layout.span(x.spec.shape, x.spec.strides) for x in places]
        alone = Schedule(
            schedule.device,
            [intern(x.spec.dtype, schedule.device, (high - low,)) for x, (low, high) in zip(places, lows)],
        )
        moved = [Place(n, -low * x.spec.dtype.itemsize, x.spec) for n, (x, (low, _)) in enumerate(zip(places, lows))]
        alone.calls.append(Call(call.primitive, moved[:-1], call.params, moved[-1:], Hints(tiling=tiling)))
        return alone

    question = call.primitive, call.params, [(x.spec, x.spec.strides) for x in places]
    tiling = _winner(schedule.device, question, range(schedule.device.backend.tilings), schedule_for)
    return call._replace(hints=call.hints._replace(tiling=tiling))
