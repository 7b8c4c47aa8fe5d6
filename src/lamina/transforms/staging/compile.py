"""`compile` and `fusion`: running Python as it is, and its tensor ops as one fused program."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial, wraps
from typing import Any, TypedDict, TypeVar, Unpack, overload

from lamina.autodiff.tape.nodes import Leaf
from lamina.autodiff.tape.recording import edge_of
from lamina.compiler.lazy_recorder import LazyRecorder
from lamina.compiler.options import Options, checked_passes
from lamina.compiler.recorder import Recorder
from lamina.compiler.runtime import run
from lamina.core.dispatch import state
from lamina.core.recording.interrupts import SureBlock
from lamina.transforms.pytree import tensors_in

F = TypeVar("F", bound=Callable[..., Any])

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


def _recording(options: Options) -> AbstractContextManager[None]:
    """Inside another recording, the ops belong to that."""
    if isinstance(state.executor, Recorder):
        return nullcontext()
    return LazyRecorder(partial(run, options)).recording()


def fusion(
    *, mode: str | None = None, without: Iterable[str] = (), verify: bool = False
) -> AbstractContextManager[None]:
    """In this block, ops are recorded, and run fused when a value is needed or the block ends.

    Programs are cached by what was recorded, so any Python control flow works. The arguments are `compile`'s.
    """
    block = _recording(options_from(mode, without, verify))
    return block if isinstance(block, nullcontext) else SureBlock(block)


def split_program(reason: str) -> None:
    """Run what `compile` has recorded so far. Within one program, work that is repeated is done once, and kept."""
    if type(state.executor) is LazyRecorder:
        state.executor.flush(reason)


def _call(options: Options, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    executor = state.executor
    try:
        with _recording(options):
            result = function(*args, **kwargs)
    finally:
        state.executor = executor  # Ctrl-C can strike before a context manager's `__exit__` has begun
    for tensor in tensors_in(result):
        if (edge := edge_of(tensor)) is not None and not isinstance(edge[0], Leaf):
            edge[0].all_hooks().context = partial(_recording, options)  # so that a later backward is compiled too
    return result


class CompiledModule:
    """A module whose calls are compiled. In every other way it is the module: it has its class and its attributes."""

    __slots__ = ("__weakref__", "_options", "_orig_mod")

    _orig_mod: Any
    _options: Options

    def __init__(self, module: Any, options: Options) -> None:
        object.__setattr__(self, "_orig_mod", module)
        object.__setattr__(self, "_options", options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self._options, self._orig_mod, args, kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return _call(self._options, self._orig_mod.forward, args, kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._orig_mod.__class__

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._orig_mod, name)
        if getattr(found, "__self__", None) is not self._orig_mod or not callable(found):
            return found

        @wraps(found)
        def method(*args: Any, **kwargs: Any) -> Any:
            """`model = model.eval()` must not lose the compilation."""
            result = found(*args, **kwargs)
            return self if result is self._orig_mod else result

        return method

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_orig_mod":  # accelerate puts an unwrapped module back this way
            object.__setattr__(self, name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._orig_mod, name)

    def __getitem__(self, key: Any) -> Any:
        return self._orig_mod[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._orig_mod[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._orig_mod[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._orig_mod)

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __dir__(self) -> list[str]:
        return dir(self._orig_mod)

    def __deepcopy__(self, memo: dict[int, Any]) -> CompiledModule:
        return CompiledModule(copy.deepcopy(self._orig_mod, memo), self._options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return CompiledModule, (self._orig_mod, self._options)

    def __repr__(self) -> str:
        return f"compile({self._orig_mod!r})"


def options_of(function: Any) -> Options:
    """The options that a function or a module was compiled with, or the default ones."""
    for owner in (function, getattr(function, "__self__", None)):
        if isinstance(options := getattr(owner, "_options", None), Options):
            return options
    return Options()


class _Keywords(TypedDict, total=False):
    fullgraph: bool
    dynamic: bool | None
    backend: Any
    mode: str | None
    options: Mapping[str, Any] | None
    disable: bool
    without: Iterable[str]
    verify: bool


@overload
def compile(model: F, **keywords: Unpack[_Keywords]) -> F: ...
@overload
def compile(model: None = None, **keywords: Unpack[_Keywords]) -> Callable[[F], F]: ...
def compile(
    model: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: Any = "inductor",
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
    disable: bool = False,
    recompile_limit: int | None = None,
    isolate_recompiles: bool = False,
    without: Iterable[str] = (),
    verify: bool = False,
) -> Any:
    """Make a function or a module run its tensor ops as one fused native program. Also a decorator.

    The Python runs on every call, so the result is never stale and side effects happen as usual. `backward()` and
    `optimizer.step()` inside are part of the program, and a `backward()` from the result is compiled as well. Reading a
    value, as `.item()` does, splits the program there.

    `mode="max-autotune"` chooses tiles and algorithms by measuring. `without` names passes to switch off. `verify` runs
    each program op by op as well, and raises at the first op that differs. `disable` returns `model` as it is.
    PyTorch's `fullgraph`, `dynamic`, `backend` and `options` cannot change a result, and have no effect.
    """
    chosen = options_from(mode, without, verify)

    def wrap(model: Any) -> Any:
        if not callable(model):
            raise TypeError(f"compile: expected a function or a module, got {type(model).__name__}")
        if disable:
            return model
        if hasattr(model, "state_dict") and hasattr(model, "forward"):
            return CompiledModule(model._orig_mod if type(model) is CompiledModule else model, chosen)

        @wraps(model)
        def compiled(*args: Any, **kwargs: Any) -> Any:
            return _call(chosen, model, args, kwargs)

        compiled._options = chosen  # type: ignore[attr-defined]
        return compiled

    return wrap if model is None else wrap(model)
