"""Gradients: computing them, checking them, and writing your own."""

from lamina.autodiff.engine import backward, grad
from lamina.autodiff.grad_mode import enable_grad, no_grad, set_grad_enabled
from lamina.transforms.gradcheck import GradcheckError, gradcheck, gradgradcheck

__all__ = [
    "GradcheckError",
    "backward",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "no_grad",
    "set_grad_enabled",
]
