"""Names that packages take from deep in PyTorch. Each appears in whichever of its modules has a name so spelt."""

# ruff: noqa: F401

from lamina.nn.backward_hooks import BackwardHook
from lamina.nn.hooks import (
    EVERY_MODULE,
    register_module_backward_hook,
    register_module_buffer_registration_hook,
    register_module_forward_hook,
    register_module_forward_pre_hook,
    register_module_full_backward_hook,
    register_module_full_backward_pre_hook,
    register_module_module_registration_hook,
    register_module_parameter_registration_hook,
)
from lamina.nn.layers.attention import NonDynamicallyQuantizableLinear
from lamina.nn.layers.lazy import _LazyNormBase
from lamina.nn.layers.transformer import _get_clones
from lamina.nn.layers.transformer_layers import _get_activation_fn
from lamina.nn.lazy import LazyModuleMixin
from lamina.nn.loading import EXTRA_STATE as _EXTRA_STATE_KEY_SUFFIX
from lamina.nn.loading import IncompatibleKeys as _IncompatibleKeys
from lamina.nn.state import _WrappedHook

_global_forward_pre_hooks, _global_forward_hooks = EVERY_MODULE._forward_pre_hooks, EVERY_MODULE._forward_hooks
_global_backward_pre_hooks, _global_backward_hooks = EVERY_MODULE._backward_pre_hooks, EVERY_MODULE._backward_hooks


def _addindent(s_: str, numSpaces: int) -> str:
    """Indent every line but the first."""
    return s_.replace("\n", "\n" + " " * numSpaces)
