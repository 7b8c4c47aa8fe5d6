"""Running Python as it is, and its tensor ops as one fused program."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from lamina.autodiff.tape.nodes import Leaf
from lamina.autodiff.tape.recording import edge_of
from lamina.compiler import runtime
from lamina.compiler.lazy_recorder import LazyRecorder, Run
from lamina.compiler.options import Options, checked_passes
from lamina.compiler.recorder import Recorder
from lamina.core.dispatch import state
from lamina.core.recording.declarations import does
from lamina.core.recording.interrupts import SureBlock
from lamina.transforms.pytree import tensors_in

_MODES = {
    None: False,
    "default": False,
    "reduce-overhead": False,
    "max-autotune": True,
    "max-autotune-no-cudagraphs": True,
}


def options_from(mode: str | None, without: Iterable[str], verify: bool) -> Options:
    if mode not in _MODES:
        raise RuntimeError(f"compile: unknown mode {mode!r}; the modes are {', '.join(filter(None, _MODES))}")
    return Options(checked_passes(without), _MODES[mode], bool(verify))


def _recording(options: Options, run: Run | None = None) -> AbstractContextManager[None]:
    """Inside another recording, the ops belong to that."""
    if isinstance(state.executor, Recorder):
        return nullcontext()
    return SureBlock(LazyRecorder(run or partial(runtime.run, options)).recording())


def fusion(
    *, mode: str | None = None, without: Iterable[str] = (), verify: bool = False
) -> AbstractContextManager[None]:
    """In this block, ops are recorded, and run fused when a value is needed or the block ends.

    Programs are cached by what was recorded, so any Python control flow works. The arguments are `compile`'s.
    """
    return _recording(options_from(mode, without, verify))


@does("splits the program, as gradient checkpointing does")
def split_program(reason: str) -> None:
    """Run what `compile` has recorded so far. Within one program, work that is repeated is done once, and kept."""
    if isinstance(state.executor, LazyRecorder):
        state.executor.flush(reason)


def recorded(options: Options, function: Callable[..., Any], args: Any, kwargs: Any, run: Run | None = None) -> Any:
    with _recording(options, run):
        result = function(*args, **kwargs)
    compile_backward_from(result, options)
    return result


def compile_backward_from(result: Any, options: Options) -> None:
    for tensor in tensors_in(result):
        if (edge := edge_of(tensor)) is not None and not isinstance(edge[0], Leaf):
            edge[0].all_hooks().context = partial(_recording, options)
