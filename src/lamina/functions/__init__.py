"""Every tensor function, with the derivative and batching rules of its primitives."""

import lamina.devices
from lamina.functions import (
    accumulating,
    activations,
    aliases,
    arithmetic,
    batching,
    calculus,
    comparison,
    complex_numbers,
    conversion,
    convolution,
    copying,
    creation,
    derivatives,
    diagonals,
    distances,
    divisors,
    dlpack,
    einsum,
    exchange,
    floating,
    gathering,
    indexing,
    joining,
    linalg,
    methods,
    moments,
    ordering,
    pooling,
    printing,
    products,
    protocols,
    random,
    reductions,
    sampling,
    unary,
    views,
)
from lamina.functions.fourier import short_time
from lamina.functions.special import bessel, gamma, polynomials, statistics, waves

methods.attach()
