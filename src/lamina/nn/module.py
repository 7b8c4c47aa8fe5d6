"""`Module`, the base of every layer and model."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

from lamina.autodiff.grad_mode import no_grad
from lamina.autodiff.nodes import RemovableHandle
from lamina.core import dtypes, formats
from lamina.core.device import device as Device
from lamina.core.device import resolve
from lamina.core.dtypes import dtype as DType
from lamina.core.tensor import Tensor
from lamina.nn.hooks import Hook, Hooks, attach, call_with_hooks
from lamina.nn.loading import IncompatibleKeys, Rename, load_state
from lamina.nn.tree import Tree


class Module(Tree):
    """A function with state. A subclass calls `super().__init__()`, assigns its members, and defines `forward`.

    Every `Parameter`, `Buffer` and `Module` that is assigned to an attribute is registered under that name.
    """

    # The names of members that a state dict may lack.
    _optional_state: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        super().__init__()
        self.training = True
        self._forward_pre_hooks: Hooks = OrderedDict()
        self._forward_hooks: Hooks = OrderedDict()

    def _no_forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    # Declared as an attribute, so that type checkers let a subclass give it any signature.
    forward: Callable[..., Any] = _no_forward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._forward_hooks or self._forward_pre_hooks:
            return call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before `forward`. It may return other arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return both.
        """
        return attach(self._forward_pre_hooks, Hook(hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after `forward`. It may return another output.

        With `with_kwargs` it is `hook(module, args, kwargs, output)`. With `always_call` it runs after an error too.
        """
        return attach(self._forward_hooks, Hook(hook, with_kwargs, always_call), prepend)

    def _own_state(self) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in self._present(self._parameter_names | self._buffer_names):
            if name not in self._non_persistent_buffers_set:
                yield name, tensor

    def state_dict(
        self, *, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The parameters and persistent buffers by dotted name: not copied, and detached unless `keep_vars`."""
        state = OrderedDict() if destination is None else destination
        for name, tensor in self._own_state():
            state[prefix + name] = tensor if keep_vars else tensor.detach()
        for name, child in self._present(self._module_names):
            child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        return state

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False, *, rename: Rename | None = None
    ) -> IncompatibleKeys:
        """Copy the values of a state dict into the module or, with `assign`, adopt its tensors as they are.

        Shapes must match, and with `strict` the keys too. An error lists the mismatches with hints, and nothing is
        loaded. `rename` changes the keys first: it maps old prefixes to new ones, as in `{"module.": ""}`, or is a
        function of a key. A key that becomes None is left out.
        """
        return load_state(self, state_dict, strict, assign, rename)

    def train(self, mode: bool = True) -> Self:
        """Put this module and all below it in training mode, which dropout and batch norm look at, or out of it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` on every module, children before their parent."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the parameters' gradients, or overwrite them with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad.detach_().zero_()

    def _apply(self, convert: Callable[[Tensor], Tensor]) -> Self:
        """Convert every tensor. Parameters keep their identity, so ties and optimizers stay valid."""
        for child in self.children():
            child._apply(convert)
        with no_grad():
            for parameter in self.parameters(recurse=False):
                for tensor in (parameter, parameter.grad):
                    if tensor is not None and (converted := convert(tensor)) is not tensor:
                        tensor.data = converted
        for name, buffer in self._present(self._buffer_names):
            self._buffers[name] = convert(buffer)
        return self

    def to(
        self,
        *args: Any,
        device: str | Device | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
        memory_format: formats.memory_format | None = None,
    ) -> Self:
        """Move the module, in place, to a device, a dtype, both, or those of a tensor. Integers keep their dtype."""
        for argument in args:
            if isinstance(argument, Tensor):
                device, dtype = argument.device, argument.dtype
            elif isinstance(argument, str | Device):
                device = argument
            elif argument is not None and not isinstance(argument, bool):
                dtype = argument
        if dtype is not None and not dtypes.checked("to", dtype).is_differentiable:
            raise TypeError(f"to: a module can only be given a floating-point or complex dtype, not {dtype}")
        device = None if device is None else resolve(device)

        def moved(x: Tensor) -> Tensor:
            format = memory_format if x.ndim in formats.RANKS.values() else None
            return x.to(device=device, dtype=dtype if x.dtype.is_differentiable else None, memory_format=format)

        return self._apply(moved)

    def cpu(self) -> Self:
        """Move the module to the `cpu` device."""
        return self.to("cpu")

    def _convert_floats(self, dtype: DType) -> Self:
        return self._apply(lambda x: x.to(dtype) if x.dtype.is_floating_point else x)

    def float(self) -> Self:
        """Convert the floating-point parameters and buffers to float32."""
        return self._convert_floats(dtypes.float32)

    def double(self) -> Self:
        """Convert the floating-point parameters and buffers to float64."""
        return self._convert_floats(dtypes.float64)

    def half(self) -> Self:
        """Convert the floating-point parameters and buffers to float16."""
        return self._convert_floats(dtypes.float16)

    def bfloat16(self) -> Self:
        """Convert the floating-point parameters and buffers to bfloat16."""
        return self._convert_floats(dtypes.bfloat16)

    def extra_repr(self) -> str:
        """The settings that `repr` shows. A layer overrides this."""
        return ""

    def _child_reprs(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        name, extra, children = type(self).__name__, self.extra_repr(), self._child_reprs()
        if not children and "\n" not in extra:
            return f"{name}({extra})"
        body = "\n".join([extra, *children] if extra else children)
        return f"{name}(\n  " + body.replace("\n", "\n  ") + "\n)"
