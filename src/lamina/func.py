"""Transforms of functions: derivatives and batching, which nest in any order."""

from lamina.nn.stateless import functional_call, stack_module_state
from lamina.transforms.differentiation import grad, grad_and_value, jvp, linearize, vjp
from lamina.transforms.jacobians import hessian, jacfwd, jacrev
from lamina.transforms.vmap import vmap

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "stack_module_state",
    "vjp",
    "vmap",
]
