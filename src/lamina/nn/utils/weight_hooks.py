"""What the forward pre-hooks that compute a weight share: finding, adding and removing one."""

from __future__ import annotations

from lamina.nn.module import M, Module
from lamina.nn.parameter import Parameter, is_lazy


def hook_keys(module: Module, kind: type, name: str) -> list[int]:
    """Where among a module's forward pre-hooks one of this kind computes the tensor `name`."""
    return [
        key for key, hook in module._forward_pre_hooks.items() if isinstance(hook, kind) and vars(hook)["name"] == name
    ]


def weight_to_replace(module: Module, kind: type, name: str) -> Parameter:
    if hook_keys(module, kind, name):
        raise RuntimeError(f"cannot register two {kind.__name__} hooks on the parameter {name!r}")
    weight = module.get_parameter(name)
    if is_lazy(weight):
        raise ValueError(f"{kind.__name__}: {name!r} is not initialized; call the module once first")
    return weight


def remove_hook(module: M, kind: type, name: str) -> M:
    if not (keys := hook_keys(module, kind, name)):
        raise ValueError(f"{kind.__name__} of {name!r} not found in {module}")
    module._forward_pre_hooks.pop(keys[0]).remove(module)
    return module
