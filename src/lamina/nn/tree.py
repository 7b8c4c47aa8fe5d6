"""A module as a node of a tree: registering its members, and finding those of its descendants."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from lamina.core.recording.undo import keep_item
from lamina.core.tensor import Tensor
from lamina.nn.members import KINDS, Members, present, without_copies
from lamina.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from lamina.nn.module import Module

# By kind, the hooks that see every member that any module registers.
REGISTRATION_HOOKS: dict[str, OrderedDict[int, Callable[..., Any]]] = {kind: OrderedDict() for kind in KINDS}


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Tree:
    """The part of `Module` that holds parameters, buffers and submodules."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    # False for a class with a `__getattr__` of its own, which expects to be asked for members.
    _copies_members: ClassVar[bool] = True

    def _members(self, kind: str) -> dict[str, Any]:
        """The members of one kind, to be written to."""
        if (members := vars(self).get(kind)) is None:
            raise AttributeError(f"{type(self).__name__}: cannot assign members before Module.__init__() is called")
        # Code that copies a `__dict__` leaves dicts that belong to no module, or to another.
        is_own = not self._copies_members or (type(members) is Members and members.owner() is self)
        return members if is_own else self._adopt(kind, members)

    def _adopt(self, kind: str, members: Mapping[str, Any]) -> dict[str, Any]:
        """Replace all the members of one kind."""
        attributes = vars(self)
        for name in attributes.get(kind, ()):
            attributes.pop(name, None)
        attributes[kind] = Members(members, self) if self._copies_members else dict(members)
        return attributes[kind]

    def _restore(self, state: Mapping[str, Any]) -> None:
        """Take on the attributes of a pickle or of another module."""
        state = dict(state)
        for kind in KINDS:
            if (names := state.pop(f"{kind[:-1]}_names", None)) is not None:  # as Lamina's earliest files have them
                state[kind] = {name: state[name] for name in names}
        state = without_copies(state)
        for kind in KINDS:
            if kind in state or kind not in vars(self):
                self._adopt(kind, state.pop(kind, {}))
        vars(self).update(state)
        self._non_persistent_buffers_set = set(vars(self).get("_non_persistent_buffers_set", ()))

    def _assign(self, name: str, value: Any) -> bool:
        """Register `value` if it is a member or replaces one, and say whether it was."""
        attributes = vars(self)
        if isinstance(value, Parameter) or name in attributes.get("_parameters", ()):
            self._make_room(name, "_parameters")
            self.register_parameter(name, value)
        elif isinstance(value, Tree) or name in attributes.get("_modules", ()):
            self._make_room(name, "_modules")
            self._check_member("module", name, value, Tree)
            self._register("_modules", name, value)
        elif isinstance(value, Buffer) or name in attributes.get("_buffers", ()):
            self._make_room(name, "_buffers")
            was_persistent = name not in self._non_persistent_buffers_set
            self.register_buffer(name, value, value.persistent if isinstance(value, Buffer) else was_persistent)
        else:
            return False
        return True

    def _forget(self, name: str) -> bool:
        """Remove the member of this name, and say whether there was one."""
        kinds = [kind for kind in KINDS if name in vars(self).get(kind, ())]
        for kind in kinds:
            del self._members(kind)[name]
            self._non_persistent_buffers_set.discard(name)
        return bool(kinds)

    def _make_room(self, name: str, kind: str) -> None:
        """Remove an attribute of another kind. One of this kind keeps its place in the order."""
        if name not in self._members(kind):
            self._forget(name)
            vars(self).pop(name, None)

    def _register(self, kind: str, name: str, member: Any) -> None:
        for hook in REGISTRATION_HOOKS[kind].values() if member is not None else ():
            member = member if (replacement := hook(self, name, member)) is None else replacement
        keep_item(self._members(kind), name)
        self._members(kind)[name] = member

    def _check_name(self, what: str, name: str) -> None:
        names = self._members(f"_{what}s")
        if not isinstance(name, str):
            raise TypeError(f"the name of a {what} must be a string, got {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"the name of a {what} cannot be empty or contain a dot, got {name!r}")
        if name not in names and hasattr(self, name):
            raise KeyError(f"cannot add the {what} {name!r}: {type(self).__name__} already has that attribute")

    def _check_member(self, what: str, name: str, member: Any, expected: type) -> None:
        if member is not None and not isinstance(member, expected):
            wanted = "Module" if expected is Tree else expected.__name__
            raise TypeError(f"cannot assign {type(member).__name__} as {what} {name!r}: expected a {wanted} or None")

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, as assigning it does. None keeps the name for one, and is not listed or saved."""
        self._check_name("parameter", name)
        self._check_member("parameter", name, param, Parameter)
        if param is not None and not param.is_leaf:
            raise ValueError(f"cannot assign a tensor with a history as parameter {name!r}: parameters are leaves")
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that `to` converts and nothing trains. It is in the state dict if it is `persistent`."""
        self._check_name("buffer", name)
        self._check_member("buffer", name, tensor, Tensor)
        self._register("_buffers", name, tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a submodule, as assigning it does."""
        self._check_name("module", name)
        self._check_member("module", name, module, Tree)
        self._register("_modules", name, module)

    def register_module(self, name: str, module: Module | None) -> None:
        """`add_module`."""
        self.add_module(name, module)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct submodules and their names, each once."""
        seen = set()
        for name, child in present(self._modules):
            if id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        """The direct submodules, each once."""
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it that are not in `memo`, parents first, with their dotted paths."""
        seen = set() if memo is None else memo
        waiting: list[tuple[str, Any]] = [(prefix, self)]
        while waiting:
            path, module = waiting.pop()
            if module in seen:
                continue
            if remove_duplicate:
                seen.add(module)
            yield path, module
            if module._modules:
                waiting += [(_joined(path, name), child) for name, child in present(module._modules)[::-1]]

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it, parents first."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_members(
        self,
        get_members_fn: Callable[[Any], Iterable[tuple[str, Any]]],
        prefix: str = "",
        recurse: bool = True,
        remove_duplicate: bool = True,
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        modules = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate) if recurse else [(prefix, self)]
        for path, module in modules:
            for name, member in get_members_fn(module):
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen.add(id(member))
                    yield _joined(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters and their dotted names. A tied one is listed under its first name."""
        return self._named_members(lambda module: [*module._parameters.items()], prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers and their dotted names. A tied one is listed under its first name."""
        return self._named_members(lambda module: [*module._buffers.items()], prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path, such as "blocks.0.norm". The empty path is this module."""
        module: Any = self
        for name in target.split(".") if target else ():
            parent, module = module, getattr(module, name, None)
            if not isinstance(module, Tree):
                raise AttributeError(f"cannot find {target!r}: {type(parent).__name__} has no submodule {name!r}")
        return module

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path, whose parent must exist. With `strict`, it must replace one."""
        if not target or not isinstance(module, Tree):
            raise ValueError(f"set_submodule: expected a path and a module, got {target!r} and {type(module).__name__}")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            self.get_submodule(target)
        setattr(parent, name, module)

    def _get_tensor(self, what: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if not (name in owner._buffers if what == "buffer" else isinstance(getattr(owner, name, None), Parameter)):
            raise AttributeError(f"cannot find {target!r}: {type(owner).__name__} has no {what} {name!r}")
        return getattr(owner, name)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        return self._get_tensor("parameter", target)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        return self._get_tensor("buffer", target)
