"""Transforms of functions: derivatives and batching, which nest in any order."""

from lamina.base.public_names import publish
from lamina.nn.stateless import functional_call as functional_call
from lamina.nn.stateless import stack_module_state as stack_module_state
from lamina.transforms.func.differentiation import grad as grad
from lamina.transforms.func.differentiation import grad_and_value as grad_and_value
from lamina.transforms.func.differentiation import jvp as jvp
from lamina.transforms.func.differentiation import linearize as linearize
from lamina.transforms.func.differentiation import vjp as vjp
from lamina.transforms.func.jacobians import hessian as hessian
from lamina.transforms.func.jacobians import jacfwd as jacfwd
from lamina.transforms.func.jacobians import jacrev as jacrev
from lamina.transforms.func.vmap import vmap as vmap

publish(globals())
