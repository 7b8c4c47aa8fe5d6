"""The derivative and batching rules of the factorizations and solvers."""
