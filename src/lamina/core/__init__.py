"""Tensors, the primitives, graphs, and the one door that every op goes through."""
