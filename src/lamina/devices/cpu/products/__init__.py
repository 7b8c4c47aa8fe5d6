"""The contraction engine, which serves matrix products, convolution and attention.

Every product is C[row, column] = sum over depth of A[row, depth] * B[depth, column], where each of the three indices
may span many dimensions. Tables of offsets stand for those, so an element of A is at `rows[i] + depths[p]`, whatever
its strides: a convolution's overlapping windows need no copy. B is packed into panels that vectors can be loaded from;
A is read where it lies, one element at a time. A complex product is a real one of twice the columns and depth.
While one block is multiplied, `lookahead` fetches the next.

Products that use each element too few times to repay packing are in `thin`.
"""
