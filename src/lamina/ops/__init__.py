"""Every tensor function. The modules that define methods of `Tensor` are imported here, and those are then attached."""

import lamina.autodiff.shortcuts.learner
import lamina.devices
from lamina.ops import einsum, rules
from lamina.ops.array import (
    arranging,
    as_strided,
    buffers,
    conversion,
    creation,
    diagonals,
    gathering,
    index_generators,
    indexing,
    joining,
    ranges,
    scattering,
    searching,
    sorting,
    splitting,
    unique,
    views,
)
from lamina.ops.elementwise import arithmetic, comparison, complex_numbers, floating_point, gcd_lcm, unary
from lamina.ops.fft import stft
from lamina.ops.linalg import distances, exponential
from lamina.ops.nn import activations, softmax
from lamina.ops.products import addmm, matmul
from lamina.ops.random import distributions
from lamina.ops.reductions import basic, cumulative, differences, histograms, moments, order_statistics, segments
from lamina.ops.special import airy_bessel, bessel, gamma, polynomials, statistics
from lamina.ops.spellings import aliases, tensor_types, top_level_linalg, view_copies
from lamina.ops.tensor import (
    apply,
    attributes,
    dlpack,
    methods,
    numpy_interop,
    pickling,
    printing,
    protocols,
    resizing,
    shared_memory,
    storages,
    subclasses,
)

methods.attach()
