"""Making `torch` mean Lamina, in this process or in a new one.

The folder `site` holds a `torch.py` that sets the alias up, and PyTorch's package metadata. With it on `PYTHONPATH`,
every Python that a program starts has the alias too, and pays nothing until it imports `torch`.
"""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from typing import NoReturn

from lamina.compat import catalog, overriding
from lamina.compat.extensions import ExtensionGuard
from lamina.compat.lacking import LackingMethod
from lamina.compat.modules import SITE, AliasFinder, AliasModule
from lamina.core import dtypes
from lamina.core.tensor import Tensor
from lamina.distributed.launch import job_variables
from lamina.ops.tensor import subclasses


def _pass_to_children() -> None:
    folders = [folder for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep) if folder]
    if str(SITE) not in folders[:1]:
        os.environ["PYTHONPATH"] = os.pathsep.join([str(SITE), *folders])


def alias_torch() -> None:
    """Make `import torch` give Lamina from now on, in this process and in the Pythons that it starts.

    Call it before anything imports PyTorch. Calling it again does nothing.
    """
    if not isinstance(sys.modules.get("torch"), AliasModule | None):
        raise RuntimeError("alias_torch: PyTorch is already imported. Restart Python, and call this first")
    if any(isinstance(finder, AliasFinder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(sys.meta_path.index(PathFinder), ExtensionGuard())
    sys.meta_path.insert(0, AliasFinder())
    if str(SITE) not in sys.path:
        sys.path.insert(0, str(SITE))
    _pass_to_children()
    subclasses.listeners.append(overriding.notice_subclass)
    if script := getattr(sys.modules.get("__main__"), "__file__", None):
        overriding.notice_source(script)
    dtypes.library_name = "torch"
    for name in catalog.homes("torch.Tensor").keys() - dir(Tensor):
        setattr(Tensor, name, LackingMethod(name))


def run_python(arguments: Sequence[str]) -> NoReturn:
    """Become `python ARGUMENTS` with the alias, so that the status, signals and tracebacks are Python's own."""
    _pass_to_children()
    os.environ.update(job_variables())
    command = [sys.executable, *arguments]
    if os.name == "posix":
        os.execv(sys.executable, command)
    with subprocess.Popen(command) as child:  # Windows cannot replace a process
        while True:
            try:
                sys.exit(child.wait())
            except KeyboardInterrupt:  # the child got it too, and decides
                continue
