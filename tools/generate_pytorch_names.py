"""Write `src/lamina/compat/names.tsv`: PyTorch's module paths, and the names in the modules that Lamina follows.

Run it with the PyTorch release that Lamina follows installed: `python tools/generate_pytorch_names.py`.
`compat/catalog.py` describes the rows.
"""

from __future__ import annotations

import importlib
import pkgutil
import re
import sys
import typing
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import torch

TABLE = Path(__file__).resolve().parents[1] / "src" / "lamina" / "compat" / "names.tsv"

# Modules that no program imports.
UNLISTED = re.compile(
    r"torch\.(testing\._internal|_vendor|_native|_inductor\.\w+\.\w+|(_export|onnx)\.\w+\.\w+\.|.*__main__)"
)
# Modules whose names are listed. In any other, every name is taken to be PyTorch's.
FOLLOWED = re.compile(
    r"torch(\.(accelerator|distributed|fft|func|functional|jit|linalg|mps|random|return_types|serialization|special"
    r"|testing|storage|_tensor|utils|utils\.(checkpoint|hooks)|cuda(\.random|\.memory)?"
    r"|(amp|autograd|cpu|cuda\.amp|distributions|nn|optim|signal|utils\.data)(\..*)?))?"
)
UNFOLLOWED = re.compile(r".*\.(quantized|quantizable|qat|intrinsic|datapipes|xeon|_nnapi|_coreml|_expanded_weights)\b")
# Submodules that are made at import, and have no file.
MADE = {"torch": ["_C"], "torch._C": ["_functorch", "_nn", "_onnx", "_distributed_c10d"]}
MADE["torch.distributed._tensor"] = ["debug", "device_mesh", "experimental"]


def walk(name: str, folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Each package with its submodules, without importing any."""
    found = [x for x in pkgutil.iter_modules([str(folder)]) if not UNLISTED.match(f"{name}.{x.name}")]
    yield name, sorted({*(x.name for x in found), *MADE.get(name, ())})
    for x in found:
        if x.ispkg:
            yield from walk(f"{name}.{x.name}", folder / x.name)


def names_of(module: ModuleType) -> list[str]:
    """What a module offers: all of PyTorch's that it holds."""

    def is_offered(name: str) -> bool:
        value = getattr(module, name, None)
        origin = str(getattr(value, "__module__", None) or module.__name__)
        if name.startswith("__") or isinstance(value, ModuleType) or name == "TYPE_CHECKING":
            return False
        if typing.get_origin(value) and name not in vars(typing):  # an alias for annotations, such as `_size_2_t`
            return True
        if name.startswith("_") and not hasattr(module, "__path__"):
            return origin.startswith("torch") and not name.endswith("_doc")
        return origin.startswith("torch") or isinstance(value, re.Pattern) or name in getattr(module, "__all__", ())

    return sorted(filter(is_offered, dir(module)))


def rows() -> Iterator[tuple[str, str, list[str]]]:
    packages = dict(walk("torch", Path(torch.__file__).parent)) | {"torch._C": MADE["torch._C"]}
    paths = ["torch", *(f"{package}.{name}" for package, names in packages.items() for name in names)]
    yield from ((package, "modules", names) for package, names in sorted(packages.items()) if names)
    yield "torch.Tensor", "names", [name for name in dir(torch.Tensor) if not name.startswith("_")]
    followed = [path for path in paths if FOLLOWED.fullmatch(path) and not UNFOLLOWED.match(path)]
    offered = {path: names_of(importlib.import_module(path)) for path in followed}
    # An object's home is the least deep module that offers it, and of those the one that offers most.
    homes: dict[tuple[str, int], str] = {}
    for path in sorted(offered, key=lambda path: (path.count("."), -len(offered[path]), path)):
        groups = defaultdict(list)
        for name in offered[path]:
            home = homes.setdefault((name, id(getattr(sys.modules[path], name, None))), path)
            groups["names" if home == path else home].append(name)
        yield from ((path, kind, names) for kind, names in groups.items())


def table() -> str:
    with warnings.catch_warnings(action="ignore"):
        return "".join(f"{path}\t{kind}\t{' '.join(names)}\n" for path, kind, names in sorted(rows()))


if __name__ == "__main__":
    TABLE.write_text(table(), encoding="utf-8")
