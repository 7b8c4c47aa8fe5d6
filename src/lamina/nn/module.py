"""`Module`, the base of every layer and model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from operator import methodcaller
from typing import Any, ClassVar, Self, TypeVar

from lamina.autodiff.grad_mode import no_grad
from lamina.base.public_names import PickledByPublicName, public_name
from lamina.base.tracebacks import hide_own_frames
from lamina.core import dtypes, memory_formats
from lamina.core.device import device as Device
from lamina.core.device import resolve
from lamina.core.dtypes import dtype as DType
from lamina.core.errors import OPERAND_ERRORS
from lamina.core.recording.undo import keep_item
from lamina.core.tensor import Tensor
from lamina.nn.calling import call_with_hooks
from lamina.nn.hooks import CALL_TABLES, Hooked
from lamina.nn.members import KINDS, present, without_copies
from lamina.nn.parameter import is_lazy
from lamina.nn.state import Stateful
from lamina.ops.array.creation import DeviceLike, empty_like
from lamina.transforms.staging.compile import compile

# To assign one of these is to ask for more than `forward` when the module is called.
_INTERCEPTORS = frozenset([*CALL_TABLES, "_call_impl", "_wrapped_call_impl", "_compiled_call_impl"])


class Module(Hooked, Stateful, PickledByPublicName):
    """A function with state. A subclass calls `super().__init__()`, assigns its members, and defines `forward`.

    Every `Parameter`, `Buffer` and `Module` that is assigned to an attribute is registered under that name.
    """

    training: bool
    # Whether `__init__` passes its arguments on to the next base class.
    call_super_init: ClassVar[bool] = False
    _compiled_call_impl: Callable[..., Any] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(f"{type(self).__name__}.__init__() takes no arguments, but got {[*args, *kwargs]}")
        vars(self).update(training=True, _non_persistent_buffers_set=set())
        for kind in KINDS:
            self._adopt(kind, {})
        if self.call_super_init:
            super().__init__(*args, **kwargs)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._copies_members = cls.__getattr__ is Module.__getattr__
        if cls._call_impl is not Module._call_impl:
            cls._is_intercepted = True

    def __getattr__(self, name: str) -> Any:
        for kind in KINDS:
            if name in self.__dict__.get(kind, ()):
                return self.__dict__[kind][name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}", name=name, obj=self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in KINDS:
            self._adopt(name, value)
        elif not self._assign(name, value):
            keep_item(vars(self), name)
            super().__setattr__(name, value)
            if name in _INTERCEPTORS:
                vars(self)["_is_intercepted"] = True

    def __delattr__(self, name: str) -> None:
        if not self._forget(name):
            super().__delattr__(name)

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[0].isdigit())

    def __getstate__(self) -> dict[str, Any]:
        state = without_copies(vars(self))
        return {name: x for name, x in state.items() if name not in ("_compiled_call_impl", "_is_intercepted")}

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        # PyTorch's files have every table of hooks, and an empty one would slow down calls.
        self._restore({name: x for name, x in state.items() if name not in CALL_TABLES or x})
        if not _INTERCEPTORS.isdisjoint(vars(self)):
            self._is_intercepted = True

    def _no_forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    # Declared as an attribute, so that type checkers let a subclass give it any signature.
    forward: Callable[..., Any] = _no_forward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if self._is_intercepted:
                return self._wrapped_call_impl(*args, **kwargs)
            return self.forward(*args, **kwargs)
        except OPERAND_ERRORS as error:
            if hide_own_frames(error) and public_name(type(self)) and not hasattr(error, "__notes__"):
                error.add_note(f"in {type(self).__name__}({self.extra_repr()})")
            raise

    def _wrapped_call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._compiled_call_impl is not None:
            return self._compiled_call_impl(self, args, kwargs)
        return self._call_impl(*args, **kwargs)

    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        return call_with_hooks(self, args, kwargs)

    def compile(self, **options: Any) -> None:
        """Compile this module's calls from now on, with the options of `lamina.compile`. A copy is not compiled."""
        self._compiled_call_impl = compile(lambda module, args, kwargs: module._call_impl(*args, **kwargs), **options)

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

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Convert every tensor. Parameters keep their identity, so ties and optimizers stay valid."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        with no_grad():
            for _, parameter in present(self._parameters):
                for tensor in (parameter, parameter.grad):
                    if tensor is not None and (converted := fn(tensor)) is not tensor:
                        tensor.data = converted
        for name, buffer in present(self._buffers):
            if is_lazy(buffer):
                buffer.data = fn(buffer)
            else:
                self._members("_buffers")[name] = fn(buffer)
        return self

    def to(
        self,
        *args: Any,
        device: str | Device | None = None,
        dtype: DType | None = None,
        non_blocking: bool = False,
        memory_format: memory_formats.memory_format | None = None,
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
            format = memory_format if x.ndim in memory_formats.RANKS.values() else None
            return x.to(device=device, dtype=dtype if x.dtype.is_differentiable else None, memory_format=format)

        return self._apply(moved)

    def cpu(self) -> Self:
        """Move the module to the `cpu` device."""
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        """Move the module to a `cuda` device, which may be given by its number."""
        return self.to(f"cuda:{device}" if isinstance(device, int) else device or "cuda")

    def to_empty(self, *, device: DeviceLike, recurse: bool = True) -> Self:
        """Give every tensor new memory on a device, and copy nothing into it."""
        return self._apply(lambda x: empty_like(x, device=device), recurse=recurse)

    def share_memory(self) -> Self:
        """Move every tensor into memory that other processes can share."""
        return self._apply(methodcaller("share_memory_"))

    def type(self, dst_type: DType | str) -> Self:
        """Convert every parameter and buffer, integers too."""
        return self._apply(methodcaller("type", dst_type))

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

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings that `repr` shows. A layer overrides this."""
        return ""

    def _child_reprs(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        name, extra, children = self._get_name(), self.extra_repr(), self._child_reprs()
        if not children and "\n" not in extra:
            return f"{name}({extra})"
        body = "\n".join([extra, *children] if extra else children)
        return f"{name}(\n  " + body.replace("\n", "\n  ") + "\n)"


# For a function that returns a module of the class that it was given.
M = TypeVar("M", bound=Module)
