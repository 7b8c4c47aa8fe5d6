"""Trading time for memory: a function's activations are freed after forward, and computed again for backward."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from lamina.autodiff.grad_mode import GradMode
from lamina.autodiff.tape.saved_tensors import CheckpointError, Recomputation
from lamina.core.autocast import autocast_with, casting, is_under_transform
from lamina.core.dispatch import state
from lamina.core.tensor import Tensor
from lamina.ops.random.generators import default_generator
from lamina.transforms.pytree import tensors_in
from lamina.transforms.staging.recording import split_program

__all__ = ["CheckpointError", "checkpoint", "checkpoint_sequential", "detach_variable", "noop_context_fn"]


def noop_context_fn() -> tuple[AbstractContextManager[Any], AbstractContextManager[Any]]:
    """Two contexts that do nothing."""
    return nullcontext(), nullcontext()


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The inputs, with each tensor as a new leaf that requires grad if it did."""
    if not isinstance(inputs, tuple):
        raise RuntimeError(f"detach_variable: expected a tuple, got {type(inputs).__name__}")
    return tuple([x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs])


@contextmanager
def _drawing_from(position: tuple[int, int]) -> Iterator[None]:
    later = default_generator._move_to(position)
    try:
        yield
    finally:
        default_generator._move_to(later)


def _is_reentrant(name: str, use_reentrant: bool | None) -> bool:
    if use_reentrant is None:
        warnings.warn(f"{name}: pass use_reentrant; it is True by default, and False is recommended", stacklevel=3)
    return use_reentrant is None or use_reentrant


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], tuple[Any, Any]] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, keeping only the arguments for backward, which calls it again.

    The second call has the same autocast and, with `preserve_rng_state`, the same draws from the default generator. The
    calls run in the first and the second of the contexts that `context_fn` gives. Arguments and results may be nested.

    With `use_reentrant`, there can be no keywords, and nothing is tracked unless one of `args` requires grad.
    """
    if determinism_check not in ("default", "none"):
        raise ValueError(f"checkpoint: determinism_check must be 'default' or 'none', not {determinism_check!r}")
    if _is_reentrant("checkpoint", use_reentrant):
        if kwargs or context_fn is not noop_context_fn or debug:
            raise ValueError(f"checkpoint: context_fn, debug and keywords {list(kwargs)} need use_reentrant=False")
        if not any(isinstance(x, Tensor) and x.requires_grad for x in args) and not is_under_transform():
            warnings.warn("None of the inputs have requires_grad=True. Gradients will be None", stacklevel=2)
            with GradMode(False):
                return function(*args)
    if not state.grad_enabled or is_under_transform():
        return function(*args, **kwargs)

    first_context, second_context = context_fn()
    precisions, position = casting.precisions, default_generator._position()
    versions = [(x, x._version) for x in tensors_in((args, kwargs))]

    def rerun() -> None:
        for x, version in versions:
            if x._version != version:
                raise CheckpointError(f"checkpoint: an argument of {x._spec} has been modified by an inplace operation")
        split_program("a checkpoint is computed again")  # or the compiler would keep the first call's results instead
        with (
            autocast_with(precisions),
            _drawing_from(position) if preserve_rng_state else nullcontext(),
            second_context,
        ):
            function(*args, **kwargs)

    split_program("a checkpoint begins")  # so that blocks which are alike share one program
    with Recomputation(rerun), first_context:
        return function(*args, **kwargs)


def _in_turn(functions: list[Callable[[Any], Any]], input: Any) -> Any:
    for function in functions:
        input = function(input)
    return input


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Call the functions in turn, as `segments` runs of equal length. All but the last run are checkpoints."""
    use_reentrant, functions = _is_reentrant("checkpoint_sequential", use_reentrant), list(functions)
    if not 1 <= segments <= len(functions):
        raise ValueError(f"checkpoint_sequential: cannot cut {len(functions)} functions into {segments} segments")
    length = len(functions) // segments
    for start in range(0, length * (segments - 1), length):
        run = partial(_in_turn, functions[start : start + length])
        input = checkpoint(run, input, use_reentrant=use_reentrant, preserve_rng_state=preserve_rng_state)
    return _in_turn(functions[length * (segments - 1) :], input)
