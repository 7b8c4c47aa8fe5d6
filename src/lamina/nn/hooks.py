"""Registering hooks on a module's calls, or on those of every module. They are kept in tables with PyTorch's names."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeAlias

from lamina.autodiff.tape.nodes import RemovableHandle
from lamina.nn.tree import REGISTRATION_HOOKS

Hook: TypeAlias = Callable[..., Any]

CALL_TABLES = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class Table:
    """A module's hooks of one kind, or their settings, by id. Most modules have none, so it is made when first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, owner: Any = None) -> OrderedDict[int, Any]:
        if module is None:
            return self  # type: ignore[return-value]
        if self.name in CALL_TABLES:  # whoever has the table can add to it
            vars(module)["_is_intercepted"] = True
        return vars(module).setdefault(self.name, OrderedDict())


def _attach(hooks: OrderedDict[int, Any], hook: Hook, prepend: bool, *settings: tuple[Any, bool]) -> RemovableHandle:
    handle = RemovableHandle(hooks, hook, extra_dict=[table for table, _ in settings])
    for table, is_set in settings:
        if is_set:
            table[handle.id] = True
    if prepend:
        hooks.move_to_end(handle.id, last=False)
    return handle


class Hooked:
    """The part of `Module` that holds hooks on its calls."""

    # False only if a call is sure to be nothing but `forward`. It is all that such a call looks at.
    _is_intercepted = False
    _is_full_backward_hook: bool | None = None

    _forward_pre_hooks = Table()
    _forward_pre_hooks_with_kwargs = Table()
    _forward_hooks = Table()
    _forward_hooks_with_kwargs = Table()
    _forward_hooks_always_called = Table()
    _backward_pre_hooks = Table()
    _backward_hooks = Table()

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return other arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return both.
        """
        return _attach(self._forward_pre_hooks, hook, prepend, (self._forward_pre_hooks_with_kwargs, with_kwargs))

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. It may return another output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`. With `always_call` it runs after an error too.
        """
        settings = (self._forward_hooks_with_kwargs, with_kwargs), (self._forward_hooks_always_called, always_call)
        return _attach(self._forward_hooks, hook, prepend, *settings)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` when the outputs' gradients are known. It may return others."""
        return _attach(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` when the positional arguments' gradients are known.

        Both are tuples, with None where there is no gradient. The hook may return another `grad_input`. The module's
        inputs and outputs can then not be changed in place.
        """
        return self._attach_backward(hook, prepend, is_full=True)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """The older form of `register_full_backward_hook`, which sees only the gradients of the module's last op."""
        return self._attach_backward(hook, False, is_full=False)

    def _attach_backward(self, hook: Hook, prepend: bool, is_full: bool) -> RemovableHandle:
        if self._backward_hooks and bool(self._is_full_backward_hook) is not is_full:
            raise RuntimeError("a module cannot have both full backward hooks and those of register_backward_hook")
        self._is_full_backward_hook = is_full
        return _attach(self._backward_hooks, hook, prepend)


# Its hooks run on every module, before the module's own.
EVERY_MODULE = Hooked()


def _every_module() -> Hooked:
    Hooked._is_intercepted = True
    return EVERY_MODULE


def register_module_forward_pre_hook(hook: Hook) -> RemovableHandle:
    """`register_forward_pre_hook` for every module."""
    return _every_module().register_forward_pre_hook(hook)


def register_module_forward_hook(
    hook: Hook, *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """`register_forward_hook` for every module."""
    return _every_module().register_forward_hook(hook, with_kwargs=with_kwargs, always_call=always_call)


def register_module_full_backward_pre_hook(hook: Hook) -> RemovableHandle:
    """`register_full_backward_pre_hook` for every module."""
    return _every_module().register_full_backward_pre_hook(hook)


def register_module_full_backward_hook(hook: Hook) -> RemovableHandle:
    """`register_full_backward_hook` for every module."""
    return _every_module().register_full_backward_hook(hook)


def register_module_backward_hook(hook: Hook) -> RemovableHandle:
    """`register_backward_hook` for every module."""
    return _every_module().register_backward_hook(hook)


def register_module_parameter_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, parameter)` when any module registers a parameter. It may return another."""
    return RemovableHandle(REGISTRATION_HOOKS["_parameters"], hook)


def register_module_buffer_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, buffer)` when any module registers a buffer. It may return another."""
    return RemovableHandle(REGISTRATION_HOOKS["_buffers"], hook)


def register_module_module_registration_hook(hook: Hook) -> RemovableHandle:
    """Call `hook(module, name, submodule)` when any module registers a submodule. It may return another."""
    return RemovableHandle(REGISTRATION_HOOKS["_modules"], hook)
