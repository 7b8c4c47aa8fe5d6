"""Matrix products and convolutions on the CPU. `contraction` is the engine for floats, which attention uses too.

Every product is C[row, column] = sum over depth of A[row, depth] * B[depth, column], where each of the three indices
may span many dimensions. Tables of offsets stand for those, so an element of A is at `rows[i] + depths[p]`, whatever
its strides: a convolution's overlapping windows need no copy. B is packed into panels that vectors can be loaded from;
A is read where it lies, one element at a time. A complex product is a real one of twice the columns and depth.
While one block is multiplied, `prefetch` fetches the next.

Products that use each element too few times to repay packing are in `thin`.

Weights that are packed beforehand (`core/block_formats.py`) have an engine of their own, `quantized_matmul`. Its
register tiles are `int8_tile` and `packed_float_tile`.
"""
