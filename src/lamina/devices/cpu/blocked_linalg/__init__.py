"""LU, Cholesky and triangular solves of real matrices, in place, a strip of columns at a time."""
