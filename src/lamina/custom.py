"""Writing your own kernels: new ops, and replacements for built-in ones."""

from lamina.core.primitives.custom import Description
from lamina.devices.common.custom import Array
from lamina.kernel import math
from lamina.kernel.builder import Builder
from lamina.kernel.ir import bf16, boolean, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64
from lamina.kernel.values import Pointer, Value, Variable
from lamina.ops.custom import ElementwiseOp, KernelOp, Replacement, elementwise, kernel, replace, replaceable

__all__ = [
    "Array",
    "Builder",
    "Description",
    "ElementwiseOp",
    "KernelOp",
    "Pointer",
    "Replacement",
    "Value",
    "Variable",
    "bf16",
    "boolean",
    "elementwise",
    "f16",
    "f32",
    "f64",
    "i8",
    "i16",
    "i32",
    "i64",
    "kernel",
    "math",
    "replace",
    "replaceable",
    "u8",
    "u16",
    "u32",
    "u64",
]
