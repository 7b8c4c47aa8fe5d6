"""Each primitive's derivative and batching rule, in a file that is named as the primitive's in `core/primitives`.

`define` has the ways to state a derivative, and `batching` those to state a batching rule. A function that is made of
primitives needs no rule. The few `@fused` ones that have a derivative of their own keep it beside them.
"""

from lamina.ops.rules import (
    attention,
    compiled,
    elementwise,
    fft,
    indexing,
    products,
    quantized,
    reductions,
    region,
    sparse,
    special,
    views,
)
from lamina.ops.rules.linalg import close_values, determinants, factorizations, spectra
