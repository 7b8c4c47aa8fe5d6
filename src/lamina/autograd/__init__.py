"""Gradients: computing them, checking them, and writing your own."""

from lamina.autodiff import grad_mode
from lamina.autodiff.custom_function import function
from lamina.autodiff.custom_function.function import Function, FunctionCtx, once_differentiable
from lamina.autodiff.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from lamina.autodiff.tape.anomalies import detect_anomaly, set_detect_anomaly
from lamina.autodiff.tape.drawing import graph_of
from lamina.autodiff.tape.engine import backward
from lamina.autograd import forward_ad, functional, graph, profiler
from lamina.autograd.gradients import grad
from lamina.ops.spellings.tensor_types import Variable
from lamina.transforms.func.gradcheck import GradcheckError, gradcheck, gradgradcheck

__all__ = [
    "Function",
    "FunctionCtx",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "forward_ad",
    "function",
    "functional",
    "grad",
    "grad_mode",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "graph_of",
    "inference_mode",
    "no_grad",
    "once_differentiable",
    "profiler",
    "set_detect_anomaly",
    "set_grad_enabled",
]
