"""Names that packages take from deep in PyTorch. Each appears in whichever of its modules has a name so spelt."""

# ruff: noqa: F401

import os
import re
from collections.abc import MutableMapping
from typing import Any

from lamina.autodiff.custom_function.context import FunctionCtx as _ContextMethodMixin
from lamina.autodiff.custom_function.function import Function
from lamina.autodiff.tape.nodes import RemovableHandle
from lamina.compat.paths.annotations import BroadcastingList1, BroadcastingList2, BroadcastingList3
from lamina.compat.paths.optim.functional import adam, adamw, sgd
from lamina.compat.paths.optim.lbfgs import _cubic_interpolate, _strong_wolfe
from lamina.compat.paths.overrides import (
    handle_torch_function,
    has_torch_function,
    has_torch_function_unary,
    has_torch_function_variadic,
    is_tensor_like,
)
from lamina.core.tensor import Tensor
from lamina.distributions.utils import broadcast_all, lazy_property, tril_matrix_to_vec, vec_to_tril_matrix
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
from lamina.nn.layers.convolution import _ConvNd, _ConvTransposeNd
from lamina.nn.layers.convolution import _ConvTransposeNd as _ConvTransposeMixin
from lamina.nn.layers.dropout import _DropoutNd
from lamina.nn.layers.lazy import _LazyNormBase
from lamina.nn.layers.losses import _Loss, _WeightedLoss
from lamina.nn.layers.normalization import _BatchNorm, _InstanceNorm, _NormBase
from lamina.nn.layers.padding import _ConstantPadNd
from lamina.nn.layers.parts import _ntuple, _pair, _quadruple, _reverse_repeat_tuple, _single, _triple
from lamina.nn.layers.pooling import (
    _AdaptiveAvgPoolNd,
    _AdaptiveMaxPoolNd,
    _AvgPoolNd,
    _LPPoolNd,
    _MaxPoolNd,
    _MaxUnpoolNd,
)
from lamina.nn.layers.transformer import _get_activation_fn, _get_clones
from lamina.nn.lazy import LazyModuleMixin
from lamina.nn.loading import EXTRA_STATE as _EXTRA_STATE_KEY_SUFFIX
from lamina.nn.loading import IncompatibleKeys as _IncompatibleKeys
from lamina.nn.state import _WrappedHook
from lamina.nn.stateless import holding as _reparametrize_module
from lamina.nn.utils.clip_grad import clip_grads_with_norm_ as _clip_grads_with_norm_
from lamina.nn.utils.clip_grad import get_total_norm as _get_total_norm
from lamina.ops.array.creation import as_tensor
from lamina.ops.random.distributions import standard_gamma as _standard_gamma
from lamina.ops.tensor.storages import TypedStorage, UntypedStorage
from lamina.testing import assert_close
from lamina.utils.data.collation import (
    collate,
    collate_float_fn,
    collate_int_fn,
    collate_numpy_array_fn,
    collate_str_fn,
    collate_tensor_fn,
    default_collate_fn_map,
)
from lamina.utils.data.dataloader import _DatasetKind
from lamina.utils.data.worker import WorkerInfo

_global_forward_pre_hooks, _global_forward_hooks = EVERY_MODULE._forward_pre_hooks, EVERY_MODULE._forward_hooks
_global_backward_pre_hooks, _global_backward_hooks = EVERY_MODULE._backward_pre_hooks, EVERY_MODULE._backward_hooks


def _addindent(s_: str, numSpaces: int) -> str:
    """Indent every line but the first."""
    return s_.replace("\n", "\n" + " " * numSpaces)


def _list_with_default(out_size: Any, defaults: Any) -> Any:
    """An adaptive pool's output size, in which None is the input's own."""
    if isinstance(out_size, int):
        return out_size
    return [default if size is None else size for size, default in zip(out_size, defaults[-len(out_size) :])]


def consume_prefix_in_state_dict_if_present(state_dict: MutableMapping[str, Any], prefix: str) -> None:
    """Take a prefix such as "module." off the keys that have it, in place."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)
    versions = getattr(state_dict, "_metadata", {})
    for key in [key for key in versions if f"{key}.".startswith(prefix)]:
        versions[key[len(prefix) :]] = versions.pop(key)


def _apply_permutation(tensor: Tensor, permutation: Tensor, dim: int = 1) -> Tensor:
    return tensor.index_select(dim, permutation)


apply_permutation = _apply_permutation

# The NumPy dtypes that cannot become tensors.
np_str_obj_array_pattern = re.compile("[SaUO]")


class InplaceFunction(Function):
    """A base class from before `mark_dirty`."""


def assert_allclose(actual: Any, expected: Any, rtol: float = 1e-4, atol: float = 1e-5, equal_nan: bool = True) -> None:
    """The predecessor of `assert_close`, which converts what it expects."""
    actual = as_tensor(actual)
    assert_close(actual, as_tensor(expected).to(actual), rtol=rtol, atol=atol, equal_nan=equal_nan)


def is_torchelastic_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


DEFAULT_PROTOCOL = 2  # of `save`
