"""`torch.library`. Registering an operator is accepted, so that a package imports. Calling one fails."""

from __future__ import annotations

from typing import Any


def register_fake(op: Any, func: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    return func if callable(func) else lambda function: function


class Library:
    def __init__(self, ns: str, kind: str, dispatch_key: str = "") -> None:
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key

    def define(self, schema: str, *args: Any, **kwargs: Any) -> str:
        return schema.partition("(")[0]

    def impl(self, op_name: Any, fn: Any, *args: Any, **kwargs: Any) -> None:
        if self.ns == "aten":
            raise NotImplementedError(f"Lamina lacks a way to replace PyTorch's operator {op_name}")


define = impl = impl_abstract = register_autograd = register_autocast = register_kernel = register_vmap = register_fake

__all__ = [
    "Library",
    "define",
    "impl",
    "impl_abstract",
    "register_autocast",
    "register_autograd",
    "register_fake",
    "register_kernel",
    "register_vmap",
]
