"""What optimizers share: groups of parameters with their options, and state for each parameter."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, TypeAlias

from lamina.autodiff.grad_mode import in_grad_mode
from lamina.core.tensor import Tensor

Group: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]


class Optimizer:
    """The base of optimizers. A subclass passes its options as `defaults`, and defines `step`.

    `params` are tensors, `(name, tensor)` pairs, or groups: dictionaries with those under "params", and any options
    that differ from the defaults. `param_groups` holds the completed groups, and `state[parameter]` is a dictionary.
    """

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: params must be an iterable of tensors or of dicts, not one tensor")
        self.defaults = defaults
        self.state: dict[Any, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        listed: list[Any] = list(params)
        if not listed:
            raise ValueError(f"{name}: the optimizer got an empty parameter list")
        for group in listed if isinstance(listed[0], dict) else [{"params": listed}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Optimize more parameters, with options of their own."""
        name = type(self).__name__
        if not isinstance(param_group, dict):
            raise TypeError(f"{name}: a parameter group must be a dict, not {type(param_group).__name__}")
        parameters, names = _parameters_and_names(name, param_group["params"])
        known = {id(x) for group in self.param_groups for x in group["params"]}
        if any(id(x) in known for x in parameters):
            raise ValueError(f"{name}: some parameters appear in more than one parameter group")
        param_group["params"] = parameters
        if names:
            param_group["param_names"] = names
        for option, default in self.defaults.items():
            param_group.setdefault(option, default)
        self._check_options(param_group)
        self.param_groups.append(param_group)

    def _check_options(self, group: Group) -> None:
        """Raise if a group's options are invalid."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters that have a gradient. `closure`, if given, runs first, and its result is returned."""
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop every parameter's gradient, or else fill it with zeros."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if set_to_none:
                    parameter.grad = None
                elif parameter.grad is not None:
                    parameter.grad.detach_().zero_()

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with each parameter replaced by its number. The tensors are not copied."""
        numbers: dict[int, int] = {}
        groups = [
            group | {"params": [numbers.setdefault(id(x), len(numbers)) for x in group["params"]]}
            for group in self.param_groups
        ]
        state = {numbers[id(key)] if isinstance(key, Tensor) else key: value for key, value in self.state.items()}
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take the options, and a copy of the state, from what `state_dict` gave for the same groups of parameters."""
        saved_groups = deepcopy(state_dict["param_groups"])
        saved_sizes, sizes = ([len(group["params"]) for group in x] for x in (saved_groups, self.param_groups))
        if saved_sizes != sizes:
            raise ValueError(
                f"{type(self).__name__}: the state dict has parameter groups of sizes {saved_sizes}, "
                f"and the optimizer has {sizes}"
            )
        parameters: dict[int, Tensor] = {}
        groups = []
        for saved, group in zip(saved_groups, self.param_groups):
            parameters.update(zip(saved["params"], group["params"]))
            names = {"param_names": group["param_names"]} if "param_names" in group else {}
            groups.append(self.defaults | names | saved | {"params": group["params"]})
            self._check_options(groups[-1])
        state: dict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            state[parameters.get(key, key)] = _copy_for(parameters[key], value) if key in parameters else value
        self.__setstate__({"state": state, "param_groups": groups})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickling and `load_state_dict` both end here, so a subclass can adapt what was saved."""
        self.__dict__.update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {option}: {group[option]}" for option in sorted(group) if option != "params"]
        return "\n".join([*lines, ")"])


def _parameters_and_names(name: str, params: Any) -> tuple[list[Tensor], list[str]]:
    if isinstance(params, set):
        raise TypeError(f"{name}: parameters need an order that is the same in every run, which a set lacks")
    listed = [params] if isinstance(params, Tensor) else list(params)
    names = [x[0] for x in listed if isinstance(x, tuple)]
    if names and len(names) != len(listed):
        raise ValueError(f"{name}: either all parameters have names or none has")
    parameters = [x[1] for x in listed] if names else listed
    for parameter in parameters:
        if not isinstance(parameter, Tensor):
            raise TypeError(f"{name}: can only optimize tensors, not {type(parameter).__name__}")
        if not (parameter.is_leaf or parameter.retains_grad):
            raise ValueError(f"{name}: can't optimize a non-leaf tensor, as backward leaves no gradient in it")
    if len(set(map(id, parameters))) != len(parameters):
        warnings.warn(f"{name}: a group has duplicate parameters, which each step will update twice", stacklevel=2)
    return parameters, names


def _copy_for(parameter: Tensor, value: Any, key: Any = None) -> Any:
    """Saved state, on the parameter's device and in its precision. A count of steps stays as it is."""
    if isinstance(value, dict):
        return {key: _copy_for(parameter, item, key) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copy_for(parameter, item) for item in value)
    if not isinstance(value, Tensor):
        return deepcopy(value)
    if key == "step":
        return value.detach().clone()
    is_same_kind = value.dtype.category == parameter.dtype.category
    return value.detach().to(parameter.device, parameter.dtype if is_same_kind else value.dtype, copy=True)


class BuiltinOptimizer(Optimizer):
    """An optimizer that updates each group by itself, untracked."""

    _NON_NEGATIVE: tuple[str, ...]

    def _check_options(self, group: Group) -> None:
        name = type(self).__name__
        for option in self._NON_NEGATIVE:
            if not group[option] >= 0:
                raise ValueError(f"{name}: invalid {option} {group[option]}; it must be at least 0")
        if group["differentiable"]:
            raise NotImplementedError(f"{name}: Lamina lacks differentiable=True")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else in_grad_mode(True, closure)
        for group in self.param_groups:
            in_grad_mode(False, self._update, group)
        return loss

    def _update(self, group: Group) -> None:
        raise NotImplementedError
