"""A module's state dict, and the methods and hooks through which a subclass has a say in it."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

from lamina.autodiff.tape.nodes import RemovableHandle
from lamina.core.tensor import Tensor
from lamina.nn.hooks import Hook, Table
from lamina.nn.loading import EXTRA_STATE, IncompatibleKeys, Rename, load_own, load_state
from lamina.nn.members import present
from lamina.nn.parameter import is_lazy
from lamina.nn.tree import Tree


class _WrappedHook:
    """A hook that gets its module first, if there is one. It does not keep the module alive, and is copied with it."""

    def __init__(self, hook: Hook, module: Any = None) -> None:
        self.__setstate__({"hook": hook, "module": module})

    def __call__(self, *args: Any) -> Any:
        return self.hook(*args) if self.module is None else self.hook(self.module(), *args)

    def __getstate__(self) -> dict[str, Any]:
        return {"hook": self.hook, "module": self.module and self.module()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.hook: Hook = state["hook"]
        self.module = None if state.get("module") is None else weakref.ref(state["module"])


def _in_place(hook: Hook, *args: Any) -> None:
    """Pickles name this function, so it must stay."""
    if hook(*args) is not None:
        raise RuntimeError("state_dict: a post-hook must change the state dict in place, and return None")


class Stateful(Tree):
    """The part of `Module` that saves and loads its state."""

    # Saved in a state dict's `_metadata`, so that `_load_from_state_dict` can tell older layouts.
    _version: ClassVar[int] = 1
    # The names of members that a state dict may lack.
    _optional_state: ClassVar[tuple[str, ...]] = ()

    _state_dict_pre_hooks = Table()
    _state_dict_hooks = Table()
    _load_state_dict_pre_hooks = Table()
    _load_state_dict_post_hooks = Table()

    def _hooks_in(self, table: str) -> list[Hook]:
        return list(vars(self).get(table, {}).values())

    def _overrides(self, method: str) -> bool:
        return getattr(getattr(self, method), "__func__", None) is not _PLAIN_METHODS[method]

    def _own_state(self) -> Iterator[tuple[str, Tensor]]:
        yield from present(self._parameters)
        yield from (pair for pair in present(self._buffers) if pair[0] not in self._non_persistent_buffers_set)

    def get_extra_state(self) -> Any:
        """A subclass may return any object that can be pickled, to be saved under the key `_extra_state`."""
        raise RuntimeError(f"{type(self).__name__} has no extra state")

    def set_extra_state(self, state: Any) -> None:
        """A subclass that has `get_extra_state` is given that object here, on loading."""
        raise RuntimeError(f"{type(self).__name__} has no extra state")

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted name: not copied, and detached unless `keep_vars`."""
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = OrderedDict()
        metadata = {"version": self._version}
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]] = metadata
        for hook in self._hooks_in("_state_dict_pre_hooks"):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in present(self._modules):
            child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._hooks_in("_state_dict_hooks"):
            destination = destination if (other := hook(self, destination, prefix, metadata)) is None else other
        return destination

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Add this module's own state, without its children's."""
        for name, tensor in self._own_state():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if self._overrides("get_extra_state"):
            destination[prefix + EXTRA_STATE] = self.get_extra_state()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False, *, rename: Rename | None = None
    ) -> IncompatibleKeys:
        """Copy the values of a state dict into the module or, with `assign`, adopt its tensors as they are.

        Shapes must match, and with `strict` the keys too. An error lists the mismatches with hints, and nothing is
        loaded unless a module has hooks or methods of its own for loading. `rename` changes the keys first: it maps old
        prefixes to new ones, as in `{"module.": ""}`, or is a function of a key. A key that becomes None is left out.
        """
        return load_state(self, state_dict, strict, assign, rename)

    def _loads_itself(self) -> bool:
        hooks = self._hooks_in("_load_state_dict_pre_hooks") or self._hooks_in("_load_state_dict_post_hooks")
        return bool(hooks) or self._overrides("_load_from_state_dict") or self._overrides("set_extra_state")

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load this module's own state, without its children's, and add what does not fit to the three lists."""
        for hook in self._hooks_in("_load_state_dict_pre_hooks"):
            hook(state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        keys, problems = load_own(self, state_dict, prefix, local_metadata.get("assign_to_params_buffers", False))
        error_msgs += problems
        if strict:
            missing_keys += keys.missing_keys
            unexpected_keys += keys.unexpected_keys

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before the state is collected."""
        return RemovableHandle(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)` afterwards. It may change the dict in place."""
        return RemovableHandle(self._state_dict_hooks, partial(_in_place, hook))

    def _register_state_dict_hook(self, hook: Hook) -> RemovableHandle:
        """As `register_state_dict_post_hook`, but the hook may also return another dict."""
        return RemovableHandle(self._state_dict_hooks, hook)

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook` with the module and the arguments of `_load_from_state_dict`, before that loads anything."""
        return self._register_load_state_dict_pre_hook(hook, with_module=True)

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> RemovableHandle:
        return RemovableHandle(self._load_state_dict_pre_hooks, _WrappedHook(hook, self if with_module else None))

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` when the module and its children are loaded. It may edit the lists."""
        return RemovableHandle(self._load_state_dict_post_hooks, hook)


_PLAIN_METHODS = dict(vars(Stateful))
