"""A module's tensor as a function of others, which are the ones that are learned."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any

from lamina.autodiff.grad_mode import no_grad
from lamina.core.tensor import Tensor
from lamina.nn.containers import ModuleDict, ModuleList
from lamina.nn.module import M, Module
from lamina.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "transfer_parametrizations_and_params",
    "type_before_parametrizations",
]


class _Cache(threading.local):
    values: dict[Module, Tensor] | None = None


_cache = _Cache()


@contextmanager
def cached() -> Iterator[None]:
    """In this block each parametrized tensor is computed once, however often it is read."""
    outer = _cache.values
    _cache.values = {} if outer is None else outer
    try:
        yield
    finally:
        _cache.values = outer


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _require_alike(what: str, got: Any, like: Tensor, checks_shape: bool = True) -> None:
    if not isinstance(got, Tensor):
        raise ValueError(f"{what} must give a tensor, not {type(got).__name__}")
    if got.dtype is not like.dtype or (checks_shape and got.shape != like.shape):
        raise ValueError(
            f"{what} may not change the dtype{' or the shape, unless unsafe=True' * checks_shape}: "
            f"it gives {got.dtype} of {tuple(got.shape)} for {like.dtype} of {tuple(like.shape)}"
        )


class ParametrizationList(ModuleList):
    """The parametrizations of one tensor, in order, and their input: `original`, or `original0`, `original1`, ..."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList: expected at least one module")
        super().__init__(modules)
        self.unsafe, before, new = unsafe, original.detach(), original
        with no_grad():
            for module in reversed(modules):
                if hasattr(module, "right_inverse"):
                    with suppress(NotImplementedError):  # then it is taken to be the identity
                        new = module.right_inverse(new)
        if isinstance(new, Tensor):
            self.is_tensor, self.ntensors = True, 1
            self._store([original], [new])
            _register(self, "original", original)  # the same object, so that an optimizer that has it goes on working
        elif isinstance(new, Sequence) and all(isinstance(part, Tensor) for part in new):
            self.is_tensor, self.ntensors = False, len(new)
            for name, part in zip(self._names(), new):
                leaf = Parameter(part) if isinstance(original, Parameter) else part
                _register(self, name, leaf.requires_grad_(original.requires_grad))
        else:
            raise ValueError(f"right_inverse must give a tensor or a sequence of tensors, not {type(new).__name__}")
        if not unsafe:
            _require_alike("a parametrization", self(), before)

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{number}" for number in range(self.ntensors)]

    def _originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names()]

    def _part(self, part: slice) -> Any:
        return ModuleList(list(self)[part])

    @staticmethod
    def _store(originals: list[Tensor], values: Any) -> None:
        if not isinstance(values, Sequence) or len(values) != len(originals):
            raise ValueError(f"right_inverse must give {len(originals)} tensors, got {type(values).__name__}")
        for original, value in zip(originals, values):
            _require_alike("right_inverse", value, original, checks_shape=False)
        for original, value in zip(originals, values):
            original.data = value

    @no_grad()
    def right_inverse(self, value: Any) -> None:
        """Set the originals so that the parametrized tensor becomes `value`."""
        for module in reversed(list(self)):
            if not hasattr(module, "right_inverse"):
                raise RuntimeError(f"the parametrization {type(module).__name__} does not implement right_inverse")
            value = module.right_inverse(value)
        self._store(self._originals(), [value] if self.is_tensor else value)

    def forward(self) -> Tensor:
        values = self._originals()
        for module in self:
            values = [module(*values)]
        return values[0]


def _computed(name: str) -> property:
    def get(module: Module) -> Tensor:
        chain, values = module.parametrizations[name], _cache.values
        if values is not None and chain not in values:
            values[chain] = chain()
        return chain() if values is None else values[chain]

    return property(get, lambda module, value: module.parametrizations[name].right_inverse(value))


def _class_with_properties(base: type, names: Sequence[str]) -> Any:
    """Each parametrized module has a class of its own, and so has each copy of it."""

    def reduce(module: Module, protocol: int) -> tuple[Any, ...]:
        return new_parametrized, (base, list(module.parametrizations)), module.__getstate__()

    members = {name: _computed(name) for name in names} | {"__reduce_ex__": reduce}
    return type(f"Parametrized{base.__name__}", (base,), members)


def new_parametrized(base: type, names: Sequence[str]) -> Module:
    """An instance that has yet to be given its state. Pickles name this function, so it must stay."""
    return object.__new__(_class_with_properties(base, names))


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor of the module, or any, has a parametrization."""
    chains = getattr(module, "parametrizations", None)
    return isinstance(chains, ModuleDict) and (len(chains) > 0 if tensor_name is None else tensor_name in chains)


def type_before_parametrizations(module: Module) -> type:
    """The class that the module had before it was parametrized."""
    return module.__class__.__bases__[0] if is_parametrized(module) else module.__class__


def register_parametrization(module: M, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> M:
    """Make a parameter or buffer read as `parametrization(original)`. Several on one tensor apply in turn.

    The original moves to `module.parametrizations[tensor_name]`. If the parametrization has a method `right_inverse`,
    that gives the original from the tensor, now and whenever the tensor is assigned; it may give several. Only with
    `unsafe` may the shape or the dtype change.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            before = getattr(module, tensor_name)
            _require_alike("a parametrization", after := parametrization(before), before)
            if hasattr(parametrization, "right_inverse"):
                with suppress(NotImplementedError):
                    _require_alike("right_inverse", parametrization.right_inverse(after), before)
        module.parametrizations[tensor_name].append(parametrization).unsafe |= unsafe
        return module
    if tensor_name not in module._parameters and tensor_name not in module._buffers:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer named {tensor_name!r}")
    chain = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.__class__ = _class_with_properties(module.__class__, ())
        module.parametrizations = ModuleDict()
    setattr(module.__class__, tensor_name, _computed(tensor_name))
    module.parametrizations[tensor_name] = chain
    return module


def remove_parametrizations(module: M, tensor_name: str, leave_parametrized: bool = True) -> M:
    """Make a tensor plain again, with its present values or, unless `leave_parametrized`, with the original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization on {tensor_name!r}")
    chain, base = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if chain.is_tensor:
        tensor = chain.original
        if leave_parametrized:
            tensor.data = getattr(module, tensor_name).detach()
    elif leave_parametrized:
        tensor, first = getattr(module, tensor_name).detach(), chain.original0
        tensor = Parameter(tensor, first.requires_grad) if isinstance(first, Parameter) else tensor
    else:
        raise ValueError(f"{tensor_name!r} is computed from several tensors, so it has no original to go back to")
    delattr(module.__class__, tensor_name)
    del module.parametrizations[tensor_name]
    _register(module, tensor_name, tensor)
    if not module.parametrizations:
        del module.parametrizations
        module.__class__ = base
    return module


def transfer_parametrizations_and_params(from_module: Module, to_module: M, tensor_name: str | None = None) -> M:
    """Give another module the same parametrizations and originals, of one tensor or of all."""
    if not is_parametrized(from_module):
        return to_module
    for name in list(from_module.parametrizations) if tensor_name is None else [tensor_name]:
        chain = from_module.parametrizations[name]
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(deepcopy(getattr(from_module, name).detach())))
        for parametrization in chain:
            register_parametrization(to_module, name, parametrization, unsafe=chain.unsafe)
        for original in chain._names():
            setattr(to_module.parametrizations[name], original, getattr(chain, original))
    return to_module
