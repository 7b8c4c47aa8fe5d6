"""The modules under `torch`: what each holds, and the finder that imports them."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from lamina.compat import catalog, overriding
from lamina.compat.lacking import COMPILED, complaint, missing
from lamina.compat.paths import private
from lamina.compat.probes import is_probing

SITE = Path(__file__).with_name("site")

# The files in `paths` that supply modules which exist only under the alias, or add to one that Lamina has.
_SUPPLIED = {
    "torch": "root",
    "torch._C": "internals",
    "torch._C._functorch": "internals",
    "torch._C._nn": "nn.c_functions",
    "torch.__config__": "config",
    "torch._dynamo.eval_frame": "compiler",
    "torch._dynamo": "compiler",
    "torch._dynamo.decorators": "compiler",
    "torch._inductor": "compiler",
    "torch._utils": "internals",
    "torch._vmap_internals": "internals",
    "torch.ao.quantization": "quantization",
    "torch.autograd.profiler": "autograd_profiler",
    "torch.compiler": "compiler",
    "torch.distributions.multivariate_normal": "distributions",
    "torch.distributions.relaxed_bernoulli": "distributions",
    "torch.distributions.relaxed_categorical": "distributions",
    "torch.fx": "fx",
    "torch.fx._pytree": "fx",
    "torch.fx._symbolic_trace": "fx",
    "torch.fx.experimental.symbolic_shapes": "symbolic_shapes",
    "torch.hub": "hub",
    "torch.jit.annotations": "annotations",
    "torch.library": "library",
    "torch.multiprocessing": "multiprocessing",
    "torch.nn._reduction": "nn.reduction",
    "torch.onnx": "fx",
    "torch.optim.optimizer": "optim.optimizer",
    "torch.overrides": "overrides",
    "torch.profiler": "profiler",
    "torch.profiler.profiler": "profiler",
    "torch.quantization": "quantization",
    "torch.torch_version": "version",
    "torch.types": "annotations",
    "torch.utils._foreach_utils": "optim.optimizer",
    "torch.utils._python_dispatch": "internals",
    "torch.utils._pytree": "utils.pytree",
    "torch.utils.dlpack": "utils.dlpack",
    "torch.utils.flop_counter": "utils.flop_counter",
    "torch.utils.model_zoo": "hub",
    "torch.utils.tensorboard": "utils.tensorboard",
    "torch.utils.tensorboard.writer": "utils.tensorboard",
    "torch.version": "version",
}
# Modules that offer again what others do.
_MIRRORS = {
    "torch._VF": ("torch",),
    "torch._jit_internal": ("torch.jit", "torch.jit.annotations"),
    "torch.jit._script": ("torch.jit",),
    "torch.jit._trace": ("torch.jit",),
    "torch.onnx.operators": ("torch.onnx",),
}
# What PyTorch's files import for their own use. Programs take it from there, as in `torch.torch.Tensor`.
_IMPORTED = {"torch": "torch", "F": "torch.nn.functional", "init": "torch.nn.init", "_Reduction": "torch.nn._reduction"}
_REASONS = {"torch.utils.cpp_extension": COMPILED}

# What a library asks of a back end before it uses it. The answer for one that Lamina lacks is no.
_QUESTION = re.compile(r"\w+_(available|built|compiled|enabled|initialized|or_newer|supported)|_?can_use_\w+")


def _no(*args: Any, **kwargs: Any) -> bool:
    return False


def _counterpart(path: str) -> Any:
    """Lamina's module, or namespace, at the same path. None if there is none."""
    parent, _, name = path.rpartition(".")
    if not parent:
        return import_module("lamina")
    above = _counterpart(parent)
    if hasattr(above, "__path__") and find_spec(f"{above.__name__}.{name}"):
        return import_module(f"{above.__name__}.{name}")
    return getattr(above, name, None)


def _exports(source: Any) -> dict[str, Any]:
    names = vars(source) if isinstance(source, SimpleNamespace) else getattr(source, "__all__", ())
    return {name: getattr(source, name) for name in names}


def _followed(path: str) -> Iterator[tuple[str, Any]]:
    """Each of a module's names that Lamina has, at the same path or where the name is at home."""
    homes = catalog.homes(path)
    sources = {home: _counterpart(home) for home in {path, *homes.values()}}
    for name, home in homes.items():
        for source in (sources[path], sources[home], private if path != "torch" else None):
            if hasattr(source, name):
                yield name, getattr(source, name)
                break


def contents(path: str) -> dict[str, Any]:
    """What Lamina has of the names in one of PyTorch's modules."""
    found = {name: value for other in _MIRRORS.get(path, ()) for name, value in contents(other).items()}
    found |= _followed(path)
    if path != "torch":  # what `lamina` alone exports is no part of PyTorch, and would load every module
        found |= _exports(_counterpart(path))
    if path in _SUPPLIED:
        found |= _exports(import_module(f"lamina.compat.paths.{_SUPPLIED[path]}"))
    return {name: value for name, value in found.items() if not _is_own_module(path, name, value)}


def _is_own_module(path: str, name: str, value: Any) -> bool:
    return name in catalog.submodules(path) and isinstance(value, ModuleType | SimpleNamespace)


@cache  # packages ask on every call of a model
def _has_anything(path: str) -> bool:
    return bool(contents(path)) or any(other.startswith(f"{path}.") for other in _SUPPLIED)


class AliasModule(ModuleType):
    """One of PyTorch's modules. Its submodules load when they are named."""

    def __getattr__(self, name: str) -> Any:
        path, caller = f"{self.__name__}.{name}", sys._getframe(1)
        if name in catalog.submodules(self.__name__):
            if is_probing(caller) and not _has_anything(path):
                raise AttributeError(complaint(path))
            return import_module(path)
        if path == "torch.cuda._initialized":  # a variable, so it cannot be copied at import
            return self.is_initialized()
        if name in _IMPORTED and not is_probing(caller):
            return import_module(_IMPORTED[name])
        if not catalog.may_have(self.__name__, name):
            raise AttributeError(
                f"module {self.__name__!r} has no attribute {name!r}; if PyTorch has it, Lamina lacks it"
            )
        if _QUESTION.fullmatch(name) and "set_" not in name and not is_probing(caller):
            return _no
        return missing(path, caller, _REASONS.get(self.__name__, ""))

    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the module `nn.utils.weight_norm` must not replace the function of that name."""
        if not (isinstance(value, AliasModule) and callable(vars(self).get(name))):
            super().__setattr__(name, value)


class AliasFinder:
    """Finds and loads `torch` and every module that PyTorch has under it."""

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "torch" or not catalog.is_module(name):
            return None
        spec = ModuleSpec(name, self, origin=str(SITE / "torch.py"), is_package=True)  # type: ignore[arg-type]
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return AliasModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        found = contents(module.__name__)
        vars(module).update(found, __all__=[name for name in found if not name.startswith("_")])
        overriding.update(module)
