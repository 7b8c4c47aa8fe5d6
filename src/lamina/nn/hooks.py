"""Running a module's `forward` between its hooks."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from lamina.autodiff.nodes import RemovableHandle

if TYPE_CHECKING:
    from lamina.nn.module import Module


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool
    always_call: bool = False

    def before(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The positional and the keyword arguments to go on with."""
        changed = self.function(module, args, kwargs) if self.with_kwargs else self.function(module, args)
        if changed is None:
            return args, kwargs
        if not self.with_kwargs:
            return (changed if isinstance(changed, tuple) else (changed,)), kwargs
        if not isinstance(changed, tuple) or len(changed) != 2:
            raise RuntimeError(f"a forward pre-hook with kwargs must return None or (args, kwargs), got {changed!r}")
        return changed

    def after(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
        """The output to go on with."""
        changed = self.function(module, args, *([kwargs] if self.with_kwargs else []), output)
        return output if changed is None else changed


Hooks: TypeAlias = OrderedDict[int, Hook]


def attach(hooks: Hooks, hook: Hook, prepend: bool) -> RemovableHandle:
    handle = RemovableHandle(hooks, hook)  # type: ignore[arg-type]
    hooks.move_to_end(handle.id, last=not prepend)
    return handle


def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # Hooks are listed first, because one may remove itself.
    output, waiting = None, None
    try:
        for hook in list(module._forward_pre_hooks.values()):
            args, kwargs = hook.before(module, args, kwargs)
        output = module.forward(*args, **kwargs)
        waiting = list(module._forward_hooks.values())
        while waiting:
            output = waiting.pop(0).after(module, args, kwargs, output)
    except Exception:
        for hook in list(module._forward_hooks.values()) if waiting is None else waiting:
            if hook.always_call:
                hook.after(module, args, kwargs, output)
        raise
    return output
