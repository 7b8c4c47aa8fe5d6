"""Modules as functions of their parameters and buffers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from lamina.autodiff.grad_mode import no_grad
from lamina.core.tensor import Tensor
from lamina.nn.members import KINDS
from lamina.nn.module import Module
from lamina.ops.array.joining import stack

_NAME = "functional_call"


def _joined(tensors: Any) -> dict[str, Any]:
    parts = [tensors] if isinstance(tensors, Mapping) else tensors
    if not isinstance(parts, Sequence) or not all(isinstance(part, Mapping) for part in parts):
        raise ValueError(
            f"{_NAME}: expected a dict of tensors or a sequence of such dicts, got {type(tensors).__name__}"
        )
    if repeated := [name for name, count in Counter(name for part in parts for name in part).items() if count > 1]:
        raise ValueError(f"{_NAME}: {repeated} appear in more than one of the dicts")
    joined = {name: x for part in parts for name, x in part.items()}
    for name, x in joined.items():
        if x is not None and not isinstance(x, Tensor):
            raise TypeError(f"{_NAME}: expected a tensor for {name!r}, got {type(x).__name__}")
    return joined


def _with_ties(given: dict[str, Any], own: dict[str, Tensor]) -> dict[str, Any]:
    """What is given for one name of a tensor holds for all its names."""
    first: dict[int, str] = {}
    for name in given.keys() & own.keys():
        if given[other := first.setdefault(id(own[name]), name)] is not given[name]:
            raise ValueError(f"{_NAME}: got different tensors for {sorted([name, other])}, which are tied")
    return given | {name: given[first[id(x)]] for name, x in own.items() if id(x) in first}


def _place(root: Module, target: str) -> tuple[dict[str, Any], str]:
    """The dict that holds the tensor of a dotted name, and its key there."""
    path, _, name = target.rpartition(".")
    owner = root.get_submodule(path)
    return next((members for members in map(owner._members, KINDS) if name in members), vars(owner)), name


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call a module with other tensors in place of the parameters and buffers of these dotted names.

    `args` is a tuple, or the only argument. A write to a buffer goes to the tensor that was given, and if the module
    assigns a new one, that goes into the dict. With `strict`, the names must be exactly the module's. The module holds
    the tensors during the call, so other threads must not use it meanwhile.
    """
    with holding(module, parameter_and_buffer_dicts, tie_weights, strict):
        return module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **kwargs or {})


@contextmanager
def holding(module: Module, given_dicts: Any, tie_weights: bool = False, strict: bool = False) -> Iterator[None]:
    """In this block, a module has other tensors in place of those of these names."""
    if not isinstance(module, Module):
        raise TypeError(f"{_NAME}: expected a module, got {type(module).__name__}")
    own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    given = _joined(given_dicts)
    given = _with_ties(given, own) if tie_weights else given
    if strict and given.keys() != own.keys():
        unexpected, missing = sorted(given.keys() - own.keys()), sorted(own.keys() - given.keys())
        raise RuntimeError(f"{_NAME} of {type(module).__name__}: unexpected keys {unexpected}, missing keys {missing}")
    places = {name: _place(module, name) for name in given}
    originals = {name: attributes[key] for name, (attributes, key) in places.items() if key in attributes}
    for name, original in originals.items():
        if original is not None and not isinstance(original, Tensor):
            raise TypeError(f"{_NAME}: the module's {name!r} is a {type(original).__name__}, not a tensor")
    try:
        for name, (attributes, key) in places.items():
            attributes[key] = given[name]
        yield
    finally:
        if isinstance(given_dicts, dict):
            for name in given_dicts:
                given_dicts[name] = places[name][0].get(places[name][1])
        for name, (attributes, key) in places.items():
            if name in originals:
                attributes[key] = originals[name]
            else:
                attributes.pop(key, None)


def _stacked(what: str, states: list[dict[str, Any]]) -> dict[str, Tensor]:
    for number, state in enumerate(states):
        if different := sorted(state.keys() ^ states[0].keys()):
            raise RuntimeError(f"stack_module_state: models 0 and {number} do not both have the {what} {different}")
    stacked = {}
    for name in states[0]:
        tensors = [state[name] for state in states]
        if len({x.requires_grad for x in tensors}) > 1:
            raise RuntimeError(f"stack_module_state: {name!r} requires grad in some models, and not in others")
        with no_grad():
            stacked[name] = stack(tensors).requires_grad_(tensors[0].requires_grad)
    return stacked


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of modules of one class, each stacked into a new leaf, for `vmap` to map over."""
    if not len(models):
        raise RuntimeError("stack_module_state: expected at least one model")
    if len({model.__class__ for model in models}) > 1 or len({model.training for model in models}) > 1:
        raise RuntimeError("stack_module_state: expected models of one class, all in training mode or all out of it")
    return (
        _stacked("parameters", [dict(model.named_parameters()) for model in models]),
        _stacked("buffers", [dict(model.named_buffers()) for model in models]),
    )
