"""A module as a node of a tree: registering its members, and finding those of its descendants."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from lamina.core.tensor import Tensor
from lamina.nn.members import MembersOfKind, Names
from lamina.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from lamina.nn.module import Module

_KINDS = ("_parameter_names", "_buffer_names", "_module_names")


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Tree:
    """The half of `Module` that holds parameters, buffers and submodules."""

    _parameters = MembersOfKind("_parameter_names")
    _buffers = MembersOfKind("_buffer_names")
    _modules = MembersOfKind("_module_names")

    def __init__(self) -> None:
        self._parameter_names: Names = {}
        self._buffer_names: Names = {}
        self._module_names: Names = {}
        self._non_persistent_buffers_set: set[str] = set()

    if TYPE_CHECKING:  # at run time it would slow down the reading of every attribute

        def __getattr__(self, name: str) -> Any: ...

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if isinstance(value, Parameter) or name in attributes.get("_parameter_names", ()):
            self._make_room(name, "_parameter_names")
            self.register_parameter(name, value)
        elif isinstance(value, Tree) or name in attributes.get("_module_names", ()):
            self._make_room(name, "_module_names")
            self._check_member("module", name, value, Tree)
            self._modules[name] = value
        elif isinstance(value, Buffer) or name in attributes.get("_buffer_names", ()):
            self._make_room(name, "_buffer_names")
            was_persistent = name not in self._non_persistent_buffers_set
            self.register_buffer(name, value, value.persistent if isinstance(value, Buffer) else was_persistent)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        for kind in _KINDS:
            getattr(self, kind).pop(name, None)
        self._non_persistent_buffers_set.discard(name)

    def __copy__(self) -> Self:
        """The same members, in a module that can gain and lose them on its own."""
        copy = object.__new__(type(self))
        records = {name: getattr(self, name).copy() for name in (*_KINDS, "_non_persistent_buffers_set")}
        vars(copy).update(vars(self) | records)
        return copy

    def _names(self, kind: str) -> Names:
        if kind not in vars(self):
            raise AttributeError(f"{type(self).__name__}: cannot assign members before Module.__init__() is called")
        return vars(self)[kind]

    def _make_room(self, name: str, kind: str) -> None:
        """Remove an attribute of another kind. One of this kind keeps its place in the order."""
        if name not in self._names(kind) and name in vars(self):
            delattr(self, name)

    def _check_name(self, what: str, name: str) -> None:
        names = self._names(f"_{what}_names")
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
        self._parameters[name] = param

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that `to` converts and nothing trains. It is in the state dict if it is `persistent`."""
        self._check_name("buffer", name)
        self._check_member("buffer", name, tensor, Tensor)
        self._buffers[name] = tensor
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a submodule, as assigning it does."""
        self._check_name("module", name)
        self._check_member("module", name, module, Tree)
        self._modules[name] = module

    register_module = add_module

    def _present(self, names: Names) -> list[tuple[str, Any]]:
        attributes = self.__dict__
        return [(name, attributes[name]) for name in names if attributes[name] is not None]

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct submodules and their names, each once."""
        seen = set()
        for name, child in self._present(self._module_names):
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
            if module._module_names:
                waiting += [(_joined(path, name), child) for name, child in module._present(module._module_names)[::-1]]

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it, parents first."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def _named_tensors(self, kind: str, prefix: str, recurse: bool, once: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(prefix=prefix, remove_duplicate=once) if recurse else [(prefix, self)]:
            for name, tensor in module._present(getattr(module, kind)):
                if not once or id(tensor) not in seen:
                    seen.add(id(tensor))
                    yield _joined(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters and their dotted names. A tied one is listed under its first name."""
        return self._named_tensors("_parameter_names", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers and their dotted names. A tied one is listed under its first name."""
        return self._named_tensors("_buffer_names", prefix, recurse, remove_duplicate)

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

    def _get_tensor(self, what: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if name not in owner._names(f"_{what}_names") or getattr(owner, name) is None:
            raise AttributeError(f"cannot find {target!r}: {type(owner).__name__} has no {what} {name!r}")
        return getattr(owner, name)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        return self._get_tensor("parameter", target)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        return self._get_tensor("buffer", target)
