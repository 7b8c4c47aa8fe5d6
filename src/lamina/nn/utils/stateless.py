"""The older home of `lamina.func.functional_call`."""

from lamina.nn.stateless import functional_call

__all__ = ["functional_call"]
