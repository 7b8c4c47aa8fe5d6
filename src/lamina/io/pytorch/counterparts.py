"""Which of Lamina's classes and functions a file means by one of PyTorch's names, or by one of Lamina's.

A file's word imports only the modules that are listed here and in `base/old_paths.py`. Others are looked into if they
are loaded already.
"""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any

from lamina.base import old_paths
from lamina.base.public_names import defined, packages_of

# For a module or a package that a file may name, the module that has the same things under the same names.
_MOVED = {
    "lamina.nn.containers": "lamina.nn",
    "lamina.nn.layers": "lamina.nn",
    "torch._C._fft": "lamina.fft",
    "torch._C._linalg": "lamina.linalg",
    "torch._C._nn": "lamina.nn.functional",
    "torch._C._special": "lamina.special",
    "torch.amp.grad_scaler": "lamina.amp",
    "torch.cuda.amp.grad_scaler": "lamina.cuda.amp",
    "torch.distributions.relaxed_bernoulli": "lamina.distributions.relaxed",
    "torch.distributions.relaxed_categorical": "lamina.distributions.relaxed",
    **dict.fromkeys(("torch.functional", "torch.random", "torch._lobpcg", "torch._lowrank"), "lamina"),
    "torch.nn.modules": "lamina.nn",
    "torch.torch_version": "lamina.io.pytorch.version",
}
# The parts of `torch` whose objects have the same attributes in Lamina, and so can be unpickled as Lamina's.
_FOLLOWED = (
    *("nn.functional", "nn.init", "nn.parallel", "nn.parameter", "nn.utils", "utils.data", "utils.hooks"),
    *("distributions", "optim", "optim.lr_scheduler", "optim.swa_utils"),
)
_RENAMED = {
    "log_sigmoid": "logsigmoid",
    "_clip_grads_with_norm_": "clip_grads_with_norm_",
    "_threshold": "threshold",
    "_get_total_norm": "get_total_norm",
}


def counterpart(module: str, name: str) -> Any:
    """The class or function of Lamina's that a file means by one of Lamina's names or of PyTorch's, or else None."""
    if module in old_paths.HOMES:
        return getattr(import_module(module), name, None)
    packages = packages_of(module)
    own = ["lamina" + package.removeprefix("torch") for package in packages]
    listed = [_MOVED[package] for package in packages if package in _MOVED]
    if module in ("torch", "torch._C"):
        listed.append("lamina")
    followed = [home for home in own if home.removeprefix("lamina.") in _FOLLOWED]
    for home in listed + followed:
        import_module(home)
    homes = [module] if packages[0] == "lamina" else []
    homes += listed + (own[own.index(followed[0]) :][::-1] if followed else [])
    if module.startswith("torch._C."):  # as in `torch._C._linalg.linalg_norm`
        name = re.sub(r"^(fft|linalg|special)_", "", name)
    spellings = name, _RENAMED.get(name, name)
    return next(filter(None, (defined(home, spelling) for home in homes for spelling in spellings)), None)
