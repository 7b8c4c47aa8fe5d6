"""`torch.ops`: the operators that packages define. Those with a kernel in Python run, and compiled ones say why not."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

from lamina.autodiff.custom_function.function import Function
from lamina.compat.lacking import COMPILED, complaint, missing
from lamina.compat.paths.utils.pytree import TreeSpec, tree_flatten, tree_leaves
from lamina.compat.probes import is_probing
from lamina.core.autocast import autocast_with, casting, converted, is_under_transform
from lamina.core.dispatch import state
from lamina.core.errors import AutogradError
from lamina.core.layout import wrap_dim
from lamina.core.tensor import Tensor

ANY_DEVICE = "any"
Kernel = Callable[..., Any]


class Operator:
    """A kernel for each type of device, and the rules that autodiff, `vmap` and autocast need."""

    def __init__(self, name: str) -> None:
        self.qualified_name = name
        self.kernels: dict[str, Kernel] = {}
        self.casts: dict[str, Any] = {}
        self.is_opaque = False  # whether autodiff uses `backward`, and not the kernel's own ops
        self.backward: Kernel | None = None
        self.setup_context: Kernel | None = None
        self.vmap: Kernel | None = None

    @property
    def default(self) -> Operator:
        return self

    def register_kernel(self, device_types: str | Iterable[str] | None, fn: Kernel | None = None, /) -> Any:
        if fn is None:
            return partial(self.register_kernel, device_types)
        types = [device_types] if isinstance(device_types, str) else device_types or [ANY_DEVICE]
        self.kernels |= dict.fromkeys(types, fn)
        return fn

    def register_fake(self, fn: Kernel, /) -> Any:
        return self.register_kernel("meta", fn)

    def register_autograd(self, backward: Kernel, /, *, setup_context: Kernel | None = None) -> None:
        self.is_opaque, self.backward, self.setup_context = True, backward, setup_context

    def register_vmap(self, func: Kernel | None = None) -> Any:
        self.vmap = func
        return func or self.register_vmap

    def register_autocast(self, device_type: str, cast_inputs: Any) -> None:
        self.casts[device_type] = cast_inputs

    def can_run(self) -> bool:
        """Other kernels, as for autocast, only lead to one of these."""
        return not self.kernels.keys().isdisjoint([ANY_DEVICE, "cpu", "cuda"])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        device_type = next((x.device.type for x in tensors if x.device.type != "cpu"), "cpu")
        kernel = self._kernel_for(device_type)
        if device_type in self.casts and (precisions := casting.precisions):
            with autocast_with({}):
                return self(*converted(args, precisions, self.casts[device_type]), **kwargs)
        is_tracked = state.grad_enabled and any(x.requires_grad for x in tensors)
        if is_tracked and "autograd" in self.kernels:
            return self.kernels["autograd"](*args, **kwargs)
        if self.is_opaque and (is_tracked or is_under_transform()):
            return self._as_one_node(kernel, args, kwargs)
        return kernel(*args, **kwargs)

    def _kernel_for(self, device_type: str) -> Kernel:
        if not self.can_run():
            raise NotImplementedError(complaint(repr(self), COMPILED))
        if (kernel := self.kernels.get(device_type) or self.kernels.get(ANY_DEVICE)) is None:
            raise NotImplementedError(f"{self!r} has no kernel for {device_type}")
        return kernel

    def _as_one_node(self, kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A `Function` sees the tensors inside lists only if they are spread out."""
        bound = inspect.signature(kernel).bind(*args, **kwargs)
        bound.apply_defaults()
        leaves, inputs = tree_flatten(bound.args)
        keywords = {"keyword_only_inputs": bound.kwargs} if bound.kwargs else {}
        outputs = TreeSpec()

        def forward(*leaves: Any) -> Any:
            nonlocal outputs
            results, outputs = tree_flatten(kernel(*inputs.unflatten(leaves), **bound.kwargs))
            return tuple(results)

        def setup_context(ctx: Any, leaves: Any, results: Any) -> None:
            ctx.needs_input_grad = inputs.unflatten(ctx.needs_input_grad)
            if self.setup_context is not None:
                self.setup_context(
                    ctx=ctx, inputs=inputs.unflatten(leaves), output=outputs.unflatten(results), **keywords
                )

        def backward(ctx: Any, *cotangents: Any) -> Any:
            if self.backward is None:
                raise AutogradError(f"{self!r} has no derivative; give it one with register_autograd")
            given = outputs.unflatten(cotangents)
            gradients = self.backward(ctx, *(given if type(given) is tuple else [given]))
            pairs = zip(inputs.children_specs, gradients if type(gradients) is tuple else [gradients])
            return tuple([x for spec, y in pairs for x in ([None] * spec.num_leaves if y is None else tree_leaves(y))])

        def vmap(info: Any, dims: Any, *leaves: Any) -> Any:
            nonlocal outputs
            assert self.vmap is not None
            results, out_dims = self.vmap(info, inputs.unflatten(dims), *inputs.unflatten(leaves), **bound.kwargs)
            results, outputs = tree_flatten(results)
            return tuple(results), out_dims if isinstance(out_dims, int | None) else tuple(tree_leaves(out_dims))

        methods: list[Kernel] = [forward, setup_context, backward, *([vmap] if self.vmap else [])]
        node: Any = type(self.qualified_name, (Function,), {x.__name__: staticmethod(x) for x in methods})
        results = node.apply(*leaves)
        return outputs.unflatten(results)

    def __repr__(self) -> str:
        return "torch.ops." + self.qualified_name.replace("::", ".")


@cache
def operator_named(name: str) -> Operator:
    return Operator(name)


class _BuiltIn:
    """One of PyTorch's own operators that is also a function or a method, which serves for all its overloads."""

    def __init__(self, function: Kernel) -> None:
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __getattr__(self, overload: str) -> _BuiltIn:
        if overload.startswith("_"):
            raise AttributeError(overload)
        return vars(self).setdefault(overload, _BuiltIn(self._function))


def _slice(self: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    return self[(slice(None),) * wrap_dim("slice", dim, self.ndim) + (slice(start, end, step),)]


# PyTorch's operators that are no function or method of the same name.
_ATEN = {
    "slice": _slice,
    "sym_size": Tensor.size,
    "_to_copy": partial(Tensor.to, copy=True),
    "_unsafe_view": Tensor.reshape,
}


class Namespace(ModuleType):
    """The operators of one library, as in `torch.ops.torchvision`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("_cuda_version", "cuda_version"):  # packages ask at import, and -1 means "built without CUDA"
            return lambda: -1
        space, caller = self.__name__.rpartition(".")[2], sys._getframe(1)
        if space == "aten":
            homes = _ATEN, vars(import_module("torch")), vars(import_module("torch._C._nn")), vars(Tensor)
            if callable(function := next((home[name] for home in homes if name in home), None)):
                return vars(self).setdefault(name, _BuiltIn(function))
        if space in ("aten", "prims", "quantized"):
            return missing(f"{self.__name__}.{name}", caller)
        # An extension finds its compiled operators with `getattr`, to register their other parts.
        operator = operator_named(f"{space}::{name}")
        if not operator.can_run() and "hasattr" in caller.f_code.co_names and is_probing(caller):
            raise AttributeError(complaint(repr(operator), COMPILED))
        return operator


class Operators(ModuleType):
    """`torch.ops` and `torch.classes`."""

    def load_library(self, path: str | os.PathLike[str]) -> None:
        """Load nothing, so that the rest of a package works, and its operators say why they do not."""
        os.stat(path)

    def __getattr__(self, name: str) -> Namespace:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, Namespace(f"{self.__name__}.{name}"))
