"""The CPU's product engine, which matmul, convolutions, attention and packed weights all use.

Every product is C[row, column] = sum over depth of A[row, depth] * B[depth, column], where each of the three indices
may span many dimensions. Tables of offsets stand for those, so an element of A is at `rows[i] + depths[p]`, whatever
its strides: a convolution's overlapping windows need no copy. B is packed into panels that vectors can be loaded from;
A is read where it lies, one element at a time. A complex product is a real one of twice the columns and depth.

`contraction` and `packed_products` lower a call to a `product.Product`, which plans the blocks that `blocks` computes.
Each block is made of the tiles of one of `micro_kernels`, and while it is multiplied, `prefetch` fetches the next.

Products that use each element too few times to repay packing are in `thin`, `matrix_vector` and `packed_vector`.
"""
