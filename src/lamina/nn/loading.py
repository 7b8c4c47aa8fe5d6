"""Loading a state dict into a module.

All of it is checked before any of it is written, unless some module has code of its own for loading. That code may
change the keys and the modules as it goes, so they are then loaded one by one.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from lamina.autodiff.grad_mode import no_grad
from lamina.core.tensor import Tensor
from lamina.nn.key_hints import hints_for
from lamina.nn.members import present
from lamina.nn.parameter import Parameter, is_lazy

if TYPE_CHECKING:
    from lamina.nn.module import Module

# Old prefixes to new ones, or a function from an old key to a new one. None leaves a key out.
Rename: TypeAlias = Mapping[str, str | None] | Callable[[str], str | None]

EXTRA_STATE = "_extra_state"
_MOST_LISTED = 20


class IncompatibleKeys(NamedTuple):
    """The keys that only the module has, and those that only the state dict has."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if self.missing_keys or self.unexpected_keys:
            return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"
        return "<All keys matched successfully>"


class _Slot(NamedTuple):
    owner: Module
    name: str
    tensor: Any

    def problem_with(self, key: str, value: Any, assign: bool) -> str | None:
        if not isinstance(value, Tensor):
            return f"{key} should be a tensor, but is {type(value).__module__}.{type(value).__name__}"
        if is_lazy(value):
            return None if is_lazy(self.tensor) else f"{key} is not initialized in the state dict"
        if is_lazy(self.tensor):
            return None
        if value.shape != self.tensor.shape and (value.shape, self.tensor.shape) != ((1,), ()):
            given, own = tuple(value.shape), tuple(self.tensor.shape)
            return f"size mismatch for {key}: the state dict has {given} and the module has {own}{_why(given, own)}"
        if assign and self.tensor.requires_grad and not value.dtype.is_differentiable:
            return f"{key} requires grad, so it cannot be assigned a tensor of {value.dtype}"
        return None

    def load(self, value: Tensor, assign: bool) -> None:
        if is_lazy(value):
            return
        if is_lazy(self.tensor):
            self.tensor.materialize(value.shape)
        if value.ndim > self.tensor.ndim:  # PyTorch once had no scalars, and saved a vector
            value = value[0]
        if not assign:
            self.tensor.copy_(value)
        elif self.name in self.owner._parameters:
            parameter = value if isinstance(value, Parameter) else Parameter(value, requires_grad=False)
            setattr(self.owner, self.name, parameter.requires_grad_(self.tensor.requires_grad))
        else:
            setattr(self.owner, self.name, value)


def _why(given: tuple[int, ...], own: tuple[int, ...]) -> str:
    if len(given) == 2 and given == own[::-1]:
        return "; it seems to be transposed"
    if [size for size in given if size != 1] == [size for size in own if size != 1]:
        return "; they differ only in dimensions of size 1"
    if sorted(given) == sorted(own):
        return "; its dimensions seem to be in another order"
    return ""


def _listed(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MOST_LISTED else [*lines[:_MOST_LISTED], f"and {len(lines) - _MOST_LISTED} more"]


def _key_problems(missing: Mapping[str, Any], unexpected: Mapping[str, Any]) -> list[str]:
    problems = [
        f"{kind} key(s) in state_dict: " + ", ".join(_listed([f'"{key}"' for key in keys]))
        for kind, keys in (("Missing", missing), ("Unexpected", unexpected))
        if keys
    ]
    for key, value in unexpected.items():
        if isinstance(value, Mapping) and any(name in missing for name in value):
            return [*problems, f'Hint: the state dict seems to be inside this one, under "{key}"']
    return problems + hints_for(_shapes(missing), _shapes(unexpected))


def _shapes(values: Mapping[str, Any]) -> dict[str, tuple[int, ...] | None]:
    return {str(key): tuple(x.shape) if isinstance(x, Tensor) and not is_lazy(x) else None for key, x in values.items()}


def _replace_prefix(prefixes: Mapping[str, str | None], key: str) -> str | None:
    old = max(filter(key.startswith, prefixes), key=len, default=None)
    if old is None:
        return key
    new = prefixes[old]
    return None if new is None else new + key[len(old) :]


def renamed(state: Mapping[str, Any], rename: Rename) -> dict[str, Any]:
    """The same values under new keys. Of several prefixes that fit a key, the longest is replaced."""
    if isinstance(rename, Mapping):
        rename = partial(_replace_prefix, rename)
    elif not callable(rename):
        raise TypeError(f"load_state_dict: rename must be a mapping of prefixes or a function, got {rename!r}")
    sources: dict[str, str] = {}
    for key in state:
        new = rename(key)
        if not isinstance(new, str | None):
            raise TypeError(f'load_state_dict: rename must give a string or None, but gave {new!r} for "{key}"')
        if new is not None and sources.setdefault(new, key) != key:
            raise ValueError(f'load_state_dict: rename turns both "{sources[new]}" and "{key}" into "{new}"')
    return {new: state[key] for new, key in sources.items()}


def _require_no(problems: list[str], root: Module) -> None:
    if problems:
        raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(root).__name__}:", *problems]))


def _load_at_once(root: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    slots = {
        f"{path}.{name}" if path else name: _Slot(module, name, tensor)
        for path, module in root.named_modules(remove_duplicate=False)
        for name, tensor in module._own_state()
    }
    found = {key: slot for key, slot in slots.items() if key in state}
    missing = [key for key, slot in slots.items() if key not in found and slot.name not in slot.owner._optional_state]
    unexpected = [key for key in state if key not in slots]

    problems = []
    if strict and (missing or unexpected):
        problems += _key_problems({key: slots[key].tensor for key in missing}, {key: state[key] for key in unexpected})
    problems += _listed(list(filter(None, [slot.problem_with(key, state[key], assign) for key, slot in found.items()])))
    _require_no(problems, root)
    with no_grad():
        for key, slot in found.items():
            slot.load(state[key], assign)
    return IncompatibleKeys(missing, unexpected)


def load_own(module: Any, state: Mapping[str, Any], prefix: str, assign: bool) -> tuple[IncompatibleKeys, list[str]]:
    """Load what belongs to a module itself, and not to its children. Return the mismatches and the other problems."""
    missing, problems, tensors = [], [], dict(module._own_state())
    for name, tensor in tensors.items():
        key, slot = prefix + name, _Slot(module, name, tensor)
        if key not in state:
            missing += [] if name in module._optional_state else [key]
        elif problem := slot.problem_with(key, state[key], assign):
            problems.append(problem)
        else:
            with no_grad():
                slot.load(state[key], assign)
    own = set(tensors)
    if module._overrides("set_extra_state"):
        own.add(EXTRA_STATE)
        if prefix + EXTRA_STATE in state:
            module.set_extra_state(state[prefix + EXTRA_STATE])
        else:
            missing.append(prefix + EXTRA_STATE)

    def is_expected(name: str) -> bool:
        return name.partition(".")[0] in module._modules if "." in name else name in own

    unexpected = [key for key in state if key.startswith(prefix) and not is_expected(key.removeprefix(prefix))]
    return IncompatibleKeys(missing, unexpected), problems


def _load_in_turn(
    root: Module, state: Mapping[str, Any], metadata: Any, strict: bool, assign: bool
) -> IncompatibleKeys:
    keys = IncompatibleKeys([], [])
    problems: list[str] = []

    def load(module: Module, part: dict[str, Any], prefix: str) -> None:
        about = dict(metadata.get(prefix[:-1], {})) | ({"assign_to_params_buffers": True} if assign else {})
        module._load_from_state_dict(part, prefix, about, True, keys.missing_keys, keys.unexpected_keys, problems)
        for name, child in present(module._modules):
            path = f"{prefix}{name}."
            load(child, {key: value for key, value in part.items() if key.startswith(path)}, path)
        for hook in list(module._load_state_dict_post_hooks.values()):
            if hook(module, keys) is not None:
                raise AssertionError("load_state_dict: a post-hook must change the keys in place, and return None")

    load(root, dict(state), "")
    mismatches = _key_problems(dict.fromkeys(keys.missing_keys), {key: state.get(key) for key in keys.unexpected_keys})
    _require_no([*(mismatches if strict else []), *_listed(problems)], root)
    return keys


def load_state(
    root: Any, state: Mapping[str, Any], strict: bool, assign: bool, rename: Rename | None = None
) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a mapping from names to tensors, got {type(state).__name__}")
    metadata = getattr(state, "_metadata", None) or {}
    if rename is not None:
        state = renamed(state, rename)
    if any(module._loads_itself() for module in root.modules()):
        return _load_in_turn(root, state, metadata, strict, assign)
    return _load_at_once(root, state, strict, assign)
