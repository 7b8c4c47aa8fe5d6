"""Objects that PyTorch pickled, where Lamina's class of the same name keeps its state in another way."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeAlias

from lamina.base.user_code import LAMINA, package_of
from lamina.core.tensor import Tensor
from lamina.io.errors import FormatError
from lamina.io.pytorch.unpickling import modern_name

State: TypeAlias = dict[str, Any]

_CONTEXT = "_DataLoader__multiprocessing_context"


def _chance(state: State) -> State:
    """The other of `probs` and `logits` may be there too, if it has been computed."""
    is_logits = "logits" in state and state["logits"] is state.get("_param", state.get("probs", state["logits"]))
    return {"_is_logits": state.get("_is_logits", is_logits)}


def _beta(state: State) -> State:
    return dict(zip(("concentration1", "concentration0"), state["_dirichlet"].concentration.unbind(-1)))


def _low_rank(state: State) -> State:
    factor, diagonal = state["_unbroadcasted_cov_factor"], state["_unbroadcasted_cov_diag"]
    return {"_factor": factor, "_diagonal": diagonal, "_weighted": factor.mT / diagonal.unsqueeze(-2)}


def _scaler(state: State) -> State:
    scale, steps = state.get("_scale"), state.get("_growth_tracker")
    return {
        "_scale": float(state.get("_init_scale", 1) if scale is None else scale),
        "_good_steps": int(state.get("_init_growth_tracker", 0) if steps is None else steps),
        "_unscaled": {},
    }


def _stack(state: State) -> State:
    return {"_parts": tuple(x.values() if isinstance(x := state["datasets"], dict) else x)}


# For one of Lamina's classes: an attribute that PyTorch's has, and what then makes those that Lamina's needs.
_ADDITIONS: dict[str, tuple[str, Callable[[State], State]]] = {
    "Trials": ("_batch_shape", _chance),
    "Categorical": ("_batch_shape", _chance),
    "Beta": ("_dirichlet", _beta),
    "LowRankMultivariateNormal": ("_unbroadcasted_cov_factor", _low_rank),
    "Transform": ("_inv", lambda state: {"_cached_x_y": state.get("_cached_x_y", (None, None))}),
    "_Dependent": ("_event_dim", lambda state: {"_known": {x: state[f"_{x}"] for x in ("is_discrete", "event_dim")}}),
    "GradScaler": ("_per_optimizer_states", _scaler),
    "StackDataset": ("_length", _stack),
    "DataLoader": (_CONTEXT, lambda state: {"multiprocessing_context": state[_CONTEXT]}),
}


def completed(obj: Any, state: Any) -> Any:
    """The state that a pickle is about to give an object, with what Lamina's class needs too."""
    for cls in type(obj).__mro__:
        if cls.__name__ in _ADDITIONS and package_of(cls) == LAMINA and isinstance(state, dict):
            mark, addition = _ADDITIONS[cls.__name__]
            state = state | addition(state) if mark in state else state
    return state


class _Functions:
    """`torch.relu` and its like are pickled as the attributes of a class."""

    def __getattr__(self, name: str) -> Any:
        for home in ("lamina", "lamina.nn.functional"):
            if name in (module := import_module(home)).__all__:
                return getattr(module, name)
        raise FormatError(f"it holds the function torch.{name}, which Lamina lacks")


def _unused(*args: Any, **kwargs: Any) -> None:
    """Pickles name this function, so it must stay."""


# Private methods that PyTorch's objects keep as attributes. Lamina's go by the option that chose the method.
_UNUSED_METHODS = (
    *("_triangular_scale_fn", "_triangular2_scale_fn", "_exp_range_scale_fn"),
    *("_cosine_anneal", "_linear_anneal", "_lazy_load_hook"),
)


def _method(owner: Any, name: str, *default: Any) -> Any:
    """`getattr`, which is how a pickle names a method."""
    if name in _UNUSED_METHODS and not hasattr(owner, name):
        return _unused
    if name == "_infer_parameters" and not hasattr(owner, name):
        return import_module("lamina.nn.lazy")._infer_parameters
    return getattr(owner, name, *default)


def trusted_name(module: str, name: str) -> Any:
    """What answers to a name that has no counterpart, in a file that may run code. None if nothing does."""
    if module == "torch.return_types" and (kind := getattr(import_module("lamina.return_types"), name, None)):
        return lambda items, *_: kind(*items)
    return {
        "builtins.getattr": _method,
        "torch._C.TensorBase": Tensor,
        "torch._C._TensorBase": Tensor,
        "torch._C._VariableFunctionsClass": _Functions(),
        "torch.amp.grad_scaler._refresh_per_optimizer_state": dict,
    }.get(modern_name(module, name))
