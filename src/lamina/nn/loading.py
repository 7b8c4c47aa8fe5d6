"""Loading a state dict into a module. All of it is checked before any of it is written."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from lamina.autodiff.grad_mode import no_grad
from lamina.core.tensor import Tensor
from lamina.nn.parameter import Parameter

if TYPE_CHECKING:
    from lamina.nn.module import Module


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
    tensor: Tensor

    def problem_with(self, key: str, value: Any, assign: bool) -> str | None:
        if not isinstance(value, Tensor):
            return f"{key} should be a tensor, but is {type(value).__module__}.{type(value).__name__}"
        if value.shape != self.tensor.shape:
            given, own = tuple(value.shape), tuple(self.tensor.shape)
            return f"size mismatch for {key}: the state dict has {given} and the module has {own}"
        if assign and self.tensor.requires_grad and not value.dtype.is_differentiable:
            return f"{key} requires grad, so it cannot be assigned a tensor of {value.dtype}"
        return None

    def load(self, value: Tensor, assign: bool) -> None:
        if not assign:
            self.tensor.copy_(value)
        elif self.name in self.owner._parameter_names:
            parameter = value if isinstance(value, Parameter) else Parameter(value, requires_grad=False)
            setattr(self.owner, self.name, parameter.requires_grad_(self.tensor.requires_grad))
        else:
            self.owner._buffers[self.name] = value


def _key_problems(missing: list[str], unexpected: list[str]) -> list[str]:
    problems = [
        f"{kind} key(s) in state_dict: " + ", ".join(f'"{key}"' for key in keys)
        for kind, keys in (("Missing", missing), ("Unexpected", unexpected))
        if keys
    ]
    if missing and unexpected:
        for owner, longer, shorter in (("state dict", unexpected, missing), ("module", missing, unexpected)):
            prefix = str(longer[0]).partition(".")[0] + "."
            if set(longer) == {f"{prefix}{key}" for key in shorter}:
                problems.append(f'They differ only in that the {owner}\'s keys start with "{prefix}"')
    return problems


def load_state(root: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: expected a mapping from names to tensors, got {type(state).__name__}")
    slots = {
        f"{path}.{name}" if path else name: _Slot(module, name, tensor)
        for path, module in root.named_modules(remove_duplicate=False)
        for name, tensor in module._own_state()
    }
    found = {key: slot for key, slot in slots.items() if key in state}
    missing = [key for key, slot in slots.items() if key not in found and slot.name not in slot.owner._optional_state]
    unexpected = [key for key in state if key not in slots]

    problems = _key_problems(missing, unexpected) if strict else []
    problems += filter(None, [slot.problem_with(key, state[key], assign) for key, slot in found.items()])
    if problems:
        raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(root).__name__}:", *problems]))
    with no_grad():
        for key, slot in found.items():
            slot.load(state[key], assign)
    return IncompatibleKeys(missing, unexpected)
