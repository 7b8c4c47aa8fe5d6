"""Modules that take the shapes of their parameters from their first input."""

from __future__ import annotations

from typing import Any, ClassVar

from lamina.nn.module import Module
from lamina.nn.parameter import is_lazy

__all__ = ["LazyModuleMixin"]


def _infer_parameters(module: LazyModuleMixin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Pickles name this function, so it must stay."""
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"{type(module).__name__}.initialize_parameters left something uninitialized")
    module._initialize_hook.remove()
    del module._initialize_hook
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become


class LazyModuleMixin(Module):
    """The first base of a module with an `UninitializedParameter` or an `UninitializedBuffer`.

    Before its first call, `initialize_parameters` gets the arguments, and the module then becomes a `cls_to_become`.
    Loading a state dict gives the tensors their shapes too.
    """

    cls_to_become: ClassVar[type | None] = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._initialize_hook = self.register_forward_pre_hook(_infer_parameters, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        """Materialize and fill whatever is not initialized."""
        raise NotImplementedError(f"{type(self).__name__} defines no initialize_parameters method")

    def has_uninitialized_params(self) -> bool:
        """Whether a parameter or buffer of this module itself has no shape yet."""
        return any(map(is_lazy, (*self._parameters.values(), *self._buffers.values())))
