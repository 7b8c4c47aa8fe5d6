"""Gradients: computing them, checking them, and writing your own."""

from lamina.autodiff import function
from lamina.autodiff.drawing import graph_of
from lamina.autodiff.engine import backward, grad
from lamina.autodiff.function import Function, FunctionCtx, once_differentiable
from lamina.autodiff.grad_mode import enable_grad, no_grad, set_grad_enabled
from lamina.autograd import forward_ad, functional
from lamina.transforms.gradcheck import GradcheckError, gradcheck, gradgradcheck

__all__ = [
    "Function",
    "FunctionCtx",
    "GradcheckError",
    "backward",
    "enable_grad",
    "forward_ad",
    "function",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph_of",
    "no_grad",
    "once_differentiable",
    "set_grad_enabled",
]
