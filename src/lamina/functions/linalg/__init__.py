"""Linear algebra. `lamina.linalg` is its facade; importing this package defines its rules and its methods."""

from lamina.functions.linalg import factor_rules, older, spectral_calls

__all__ = ["factor_rules", "older", "spectral_calls"]
