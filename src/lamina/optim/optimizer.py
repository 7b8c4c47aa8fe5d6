"""What optimizers share: groups of parameters with their options, and state for each parameter."""

from __future__ import annotations

import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from functools import wraps
from typing import Any, TypeAlias

from lamina.autodiff.tape.nodes import RemovableHandle
from lamina.core import dispatch
from lamina.core.recording.declarations import Deed, does
from lamina.core.recording.undo import Copies, current_journal, has_failed, set_items
from lamina.core.tensor import Tensor

__all__ = [
    "Optimizer",
    "ParamsT",
    "StateDict",
    "register_optimizer_step_post_hook",
    "register_optimizer_step_pre_hook",
    "required",
]

Group: TypeAlias = dict[str, Any]
StateDict: TypeAlias = dict[str, Any]
ParamsT: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]
Hook: TypeAlias = Callable[..., Any]


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"

    def __reduce__(self) -> str:
        return "required"


# As the default of an option, this makes every group give its own.
required = _Required()

_global_pre_hooks: dict[int, Hook] = {}
_global_post_hooks: dict[int, Hook] = {}


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """`Optimizer.register_step_pre_hook`, for every optimizer."""
    return RemovableHandle(_global_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """`Optimizer.register_step_post_hook`, for every optimizer."""
    return RemovableHandle(_global_post_hooks, hook)


class Optimizer:
    """The base of optimizers. A subclass passes its options as `defaults`, and defines `step`.

    `params` are tensors, `(name, tensor)` pairs, or groups: dictionaries with those under "params", and any options
    that differ from the defaults. `param_groups` holds the completed groups, and `state[parameter]` is a dictionary.
    """

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        name = type(self).__name__
        if isinstance(params, Tensor):
            raise TypeError(f"{name}: params must be an iterable of tensors or of dicts, not one tensor")
        self.defaults = defaults
        self.state: dict[Any, Any] = defaultdict(dict)
        self.param_groups: list[Group] = []
        _prepare_hooks(self)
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
        if not (self.defaults.get("differentiable") or all(x.is_leaf or x.retains_grad for x in parameters)):
            raise ValueError(f"{name}: can't optimize a non-leaf tensor, as backward leaves no gradient in it")
        known = {id(x) for group in self.param_groups for x in group["params"]}
        if any(id(x) in known for x in parameters):
            raise ValueError(f"{name}: some parameters appear in more than one parameter group")
        param_group["params"] = parameters
        if names:
            param_group["param_names"] = names
        if self.param_groups and ("param_names" in param_group) != ("param_names" in self.param_groups[0]):
            raise ValueError(f"{name}: either all parameter groups have names or none has")
        for option, default in self.defaults.items():
            if param_group.setdefault(option, default) is required:
                raise ValueError(f"{name}: a parameter group gives no value for the required option {option}")
        self.param_groups.append(param_group)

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

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return new `(args, kwargs)`."""
        return _register(self, "step_pre", hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return _register(self, "step_post", hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` before `state_dict`."""
        return _register(self, "state_dict_pre", hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` after `state_dict`. It may return a new one."""
        return _register(self, "state_dict_post", hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` on a shallow copy before loading. It may return a new one."""
        return _register(self, "load_state_dict_pre", hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` after loading."""
        return _register(self, "load_state_dict_post", hook, prepend)

    def state_dict(self) -> StateDict:
        """The state and the groups, with each parameter replaced by its number. The tensors are not copied."""
        for hook in _hooks(self, "state_dict_pre"):
            hook(self)
        numbers: dict[int, int] = {}
        groups = [
            group | {"params": [numbers.setdefault(id(x), len(numbers)) for x in group["params"]]}
            for group in self.param_groups
        ]
        state = {numbers[id(key)] if isinstance(key, Tensor) else key: value for key, value in self.state.items()}
        return _passed_through(self, "state_dict_post", {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Take the options, and a copy of the state, from what `state_dict` gave for the same groups of parameters."""
        state_dict = _passed_through(self, "load_state_dict_pre", dict(state_dict))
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
            groups.append(getattr(self, "defaults", {}) | names | saved | {"params": group["params"]})
        state: dict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            state[parameters.get(key, key)] = _copy_for(parameters[key], value) if key in parameters else value
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in _hooks(self, "load_state_dict_post"):
            hook(self)

    def __getstate__(self) -> dict[str, Any]:
        """Hooks and a subclass's own attributes are not pickled or copied."""
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Unpickling and `load_state_dict` both end here, so a subclass can adapt what was saved."""
        self.__dict__.update(state)
        _prepare_hooks(self)

    # These are private in PyTorch, and yet other packages' optimizers call them.

    def _patch_step_function(self) -> None:
        _prepare_hooks(self)

    def _accelerator_graph_capture_health_check(self) -> None:
        """Nothing is ever being captured that a step could spoil."""

    _cuda_graph_capture_health_check = _accelerator_graph_capture_health_check

    @staticmethod
    def _group_tensors_by_device_and_dtype(
        tensorlistlist: Sequence[Sequence[Any]], with_indices: bool = False
    ) -> dict[tuple[Any, Any], tuple[list[list[Any]], list[int]]]:
        """Parallel lists, split by the device and dtype in the first of them. An empty list stays empty."""
        positions = defaultdict(list)
        for position, x in enumerate(tensorlistlist[0]):
            positions[x.device, x.dtype].append(position)
        return {
            key: ([[each[n] for n in found] if each else [] for each in tensorlistlist], found if with_indices else [])
            for key, found in positions.items()
        }

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {option}: {group[option]}" for option in sorted(group) if option != "params"]
        return "\n".join([*lines, ")"])


# These are functions, since a method's name could clash with a subclass's. They need nothing from `__init__`, which
# optimizers that wrap another often skip.


def _prepare_hooks(optimizer: Optimizer) -> None:
    """Make the tables of hooks, under PyTorch's names, and have the class's `step` call them."""
    for event in ("step", "state_dict", "load_state_dict"):
        for side in ("pre", "post"):
            vars(optimizer).setdefault(f"_optimizer_{event}_{side}_hooks", OrderedDict())
    kind: Any = type(optimizer)
    if not hasattr(kind.step, "without_hooks"):
        kind.step = _with_hooks(kind.step)


def _register(optimizer: Optimizer, event: str, hook: Hook, prepend: bool = False) -> RemovableHandle:
    _prepare_hooks(optimizer)
    hooks = vars(optimizer)[f"_optimizer_{event}_hooks"]
    handle = RemovableHandle(hooks, hook)
    hooks.move_to_end(handle.id, last=not prepend)
    return handle


def _hooks(optimizer: Optimizer, event: str) -> list[Hook]:
    return list(vars(optimizer).get(f"_optimizer_{event}_hooks", {}).values())


def _passed_through(optimizer: Optimizer, event: str, state_dict: StateDict) -> StateDict:
    for hook in _hooks(optimizer, event):
        if (changed := hook(optimizer, state_dict)) is not None:
            state_dict = changed
    return state_dict


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(step)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        optimizer = args[0]
        if getattr(type(optimizer).step, "without_hooks", step) is not step:  # reached through `super().step()`
            return step(*args, **kwargs)
        for hook in (*_global_pre_hooks.values(), *_hooks(optimizer, "step_pre")):
            if (changed := hook(optimizer, args, kwargs)) is not None:
                if not isinstance(changed, tuple) or len(changed) != 2:
                    raise RuntimeError(f"step: a pre-hook must return None or (args, kwargs), not {changed!r}")
                args, kwargs = changed
        result = _undoably(step, args, kwargs)
        for hook in (*_hooks(optimizer, "step_post"), *_global_post_hooks.values()):
            hook(optimizer, args, kwargs)
        return result

    hooked.without_hooks = step  # type: ignore[attr-defined]
    return hooked


@does(Deed.NOTHING)
def _undoably(step: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Take a step. In a recording, an op before it, or one of its own, may yet fail."""
    if dispatch.state.executor is None:
        return step(*args, **kwargs)
    states = getattr(args[0], "state", {})
    each = [x for x in states.values() if isinstance(x, dict)]
    before = [(x, dict(x)) for x in (states, *each, *getattr(args[0], "param_groups", ()))]
    if (journal := current_journal()) is not None:
        journal.note(set_items, before, None, None)
    result = step(*args, **kwargs)
    if (journal := current_journal()) is not None:
        journal.note(_restore_failed_states, states, before, None)
    return result


def _restore_failed_states(states: dict[Any, Any], before: Copies, _: None) -> None:
    """Put back the state of each parameter whose update did not get its values."""
    former = {id(state): items for state, items in before}
    for state in states.values():
        if isinstance(state, dict) and any(map(has_failed, state.values())):
            set_items([(state, former.get(id(state), {}))])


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
