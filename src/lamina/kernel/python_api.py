"""Kernels that Python calls as built-in functions, and that work on its objects."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from lamina.base.system import python_function
from lamina.kernel.builder import Builder
from lamina.kernel.ir import i64
from lamina.kernel.jit import Kernel
from lamina.kernel.values import Value

# How a built-in function takes its arguments after the first: not at all, or as an array and a count.
NO_ARGUMENTS, ARRAY_OF_ARGUMENTS = 0x04, 0x80


def python(k: Builder, name: str, *arguments: Any) -> Value:
    """Call a function of CPython's that gives an object or a size."""
    return k.call(python_function(name), *arguments, result=i64)


def field(owner: Value, offset: Value | int) -> Value:
    return (owner + offset).as_pointer(i64)[0]


def type_of(owner: Value) -> Value:
    return field(owner, object.__basicsize__ - 8)


def builtin_maker(kernel: Kernel, name: str, convention: int) -> Callable[[bytes], Callable[..., Any]]:
    """What makes built-in functions of a kernel, each from the object that the kernel will be given first.

    Calling one costs half of what a call through `ctypes` does. The kernel stays loaded for good.
    """
    text = ctypes.create_string_buffer(name.encode())
    definition = (ctypes.c_int64 * 4)(ctypes.addressof(text), kernel.keep_forever(), convention, 0)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((text, definition)))
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    new_function = signature(python_function("PyCFunction_NewEx").address)
    return lambda first: new_function(ctypes.addressof(definition), first, None)
