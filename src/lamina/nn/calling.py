"""Running a module's `forward` between its hooks."""

from __future__ import annotations

from typing import Any, NamedTuple

from lamina.nn.backward_hooks import BackwardHook, watch_last_op
from lamina.nn.hooks import CALL_TABLES, EVERY_MODULE, Hook, Hooked


class _ForwardHook(NamedTuple):
    function: Hook
    with_kwargs: bool
    always_call: bool

    def before(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The positional and the keyword arguments to go on with."""
        changed = self.function(module, args, kwargs) if self.with_kwargs else self.function(module, args)
        if changed is None:
            return args, kwargs
        if not self.with_kwargs:
            return (changed if isinstance(changed, tuple) else (changed,)), kwargs
        if not isinstance(changed, tuple) or len(changed) != 2:
            raise RuntimeError(f"a forward pre-hook with kwargs must return None or (args, kwargs), got {changed!r}")
        return changed

    def after(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
        """The output to go on with."""
        changed = self.function(module, args, *([kwargs] if self.with_kwargs else []), output)
        return output if changed is None else changed


def _forward_hooks(module: Hooked, table: str) -> list[_ForwardHook]:
    """A list, because a hook may remove itself."""
    return [
        _ForwardHook(
            hook, key in tables.get(f"{table}_with_kwargs", ()), key in tables.get(f"{table}_always_called", ())
        )
        for tables in (vars(EVERY_MODULE), vars(module))
        for key, hook in tables.get(table, {}).items()
    ]


def _backward_hooks(module: Hooked, table: str, is_full: bool | None = None) -> list[Hook]:
    owners = [x for x in (EVERY_MODULE, module) if is_full is None or bool(x._is_full_backward_hook) is is_full]
    return [hook for owner in owners for hook in vars(owner).get(table, {}).values()]


def has_call_hooks(module: Hooked) -> bool:
    return module._is_intercepted and any(any(map(vars(owner).get, CALL_TABLES)) for owner in (EVERY_MODULE, module))


def call_with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not has_call_hooks(module):
        return module.forward(*args, **kwargs)
    before, after = _backward_hooks(module, "_backward_pre_hooks"), _backward_hooks(module, "_backward_hooks", True)
    watcher = BackwardHook(module, after, before) if before or after else None
    output, waiting = None, None
    try:
        for hook in _forward_hooks(module, "_forward_pre_hooks"):
            args, kwargs = hook.before(module, args, kwargs)
        args = watcher.setup_input_hook(args) if watcher else args
        output = module.forward(*args, **kwargs)
        waiting = _forward_hooks(module, "_forward_hooks")
        while waiting:
            output = waiting.pop(0).after(module, args, kwargs, output)
    except Exception:
        for hook in _forward_hooks(module, "_forward_hooks") if waiting is None else waiting:
            if hook.always_call:
                hook.after(module, args, kwargs, output)
        raise
    for function in _backward_hooks(module, "_backward_hooks", False):
        watch_last_op(module, output, function)
    return watcher.setup_output_hook(output) if watcher else output
