"""Every tensor function, with the derivative and batching rules of its primitives."""

import lamina.devices
from lamina.functions import (
    activations,
    arithmetic,
    comparison,
    conversion,
    creation,
    derivatives,
    dlpack,
    exchange,
    gathering,
    indexing,
    joining,
    methods,
    ordering,
    printing,
    products,
    random,
    reductions,
    unary,
    views,
)

methods.attach()
