"""Transforms of whole functions, which join autodiff and the compiler."""
