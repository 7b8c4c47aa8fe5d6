"""`compile`: functions and modules whose tensor ops run as one fused program."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial, wraps
from typing import Any, TypedDict, TypeVar, Unpack, overload

from lamina.compiler.options import Options
from lamina.transforms.replay.paths import Paths
from lamina.transforms.staging.recording import options_from

F = TypeVar("F", bound=Callable[..., Any])


def _forward(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    return module.forward(*args, **kwargs)


class CompiledModule:
    """A module whose calls are compiled. In every other way it is the module: it has its class and its attributes."""

    __slots__ = ("__weakref__", "_forward_paths", "_orig_mod", "_paths")

    _orig_mod: Any
    _paths: Paths
    _forward_paths: Paths

    def __init__(self, module: Any, options: Options) -> None:
        object.__setattr__(self, "_orig_mod", module)
        object.__setattr__(self, "_paths", Paths(module, options))
        object.__setattr__(self, "_forward_paths", Paths(partial(_forward, module), options))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._paths.call(args, kwargs)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._forward_paths.call(args, kwargs)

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
            CompiledModule.__init__(self, value, self._paths.options)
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
        return CompiledModule(copy.deepcopy(self._orig_mod, memo), self._paths.options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return CompiledModule, (self._orig_mod, self._paths.options)

    def __repr__(self) -> str:
        return f"compile({self._orig_mod!r})"


def paths_of(function: Any) -> Paths | None:
    """Those of a function or a module that came from `compile`."""
    if type(owner := getattr(function, "__self__", None)) is CompiledModule:
        return owner._forward_paths
    return paths if isinstance(paths := getattr(function, "_paths", None), Paths) else None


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

    The result is never stale, and side effects happen as usual. The Python is skipped on calls for which nothing could
    tell the difference, and `explain` says what is in the way of that. `backward()` and `optimizer.step()` inside are
    part of the program, and a `backward()` from the result is compiled as well. Reading a float, as `.item()` does,
    splits the program there.

    `mode="max-autotune"` chooses tiles and algorithms by measuring. `without` names passes to switch off, or the paths
    "replay" and "eager". `verify` runs each program op by op as well, and raises at the first op that differs.
    `disable` returns `model` as it is.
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

        paths = Paths(model, chosen)

        @wraps(model)
        def compiled(*args: Any, **kwargs: Any) -> Any:
            return paths.call(args, kwargs)

        compiled._paths = paths  # type: ignore[attr-defined]
        return compiled

    return wrap if model is None else wrap(model)
