"""Transforms of functions: derivatives and batching, which nest in any order."""

from lamina.base.public_names import publish
from lamina.nn.stateless import functional_call, stack_module_state
from lamina.transforms.func.differentiation import grad, grad_and_value, jvp, linearize, vjp
from lamina.transforms.func.jacobians import hessian, jacfwd, jacrev
from lamina.transforms.func.vmap import vmap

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
publish(globals(), __all__)
