"""Write `docs/coverage.md`: which of PyTorch's public names Lamina has. Run it after exporting one."""

from __future__ import annotations

import textwrap
from pathlib import Path

from lamina import Tensor
from lamina.compat import catalog, modules

PAGE = Path(__file__).resolve().parents[1] / "docs" / "coverage.md"

SHOWN = """
    torch torch.Tensor torch.nn torch.nn.functional torch.nn.init torch.nn.utils torch.nn.utils.rnn torch.optim
    torch.optim.lr_scheduler torch.utils.data torch.autograd torch.amp torch.distributions torch.distributed
    torch.linalg torch.fft torch.special torch.func torch.cuda torch.jit
"""

INTRODUCTION = f"""\
# Coverage of PyTorch

The public names of PyTorch {catalog.PYTORCH_VERSION} that Lamina has and lacks, under `lamina run`.
`tools/generate_coverage.py` writes this page from the code. [Coming from PyTorch](pytorch.md) says what differs.

| module | has | lacks |
| --- | --- | --- |
"""


def has_and_lacks(path: str) -> tuple[list[str], list[str]]:
    ours = dir(Tensor) if path == "torch.Tensor" else modules.contents(path)
    theirs = sorted(name for name in catalog.homes(path) if not name.startswith("_"))
    return [name for name in theirs if name in ours], [name for name in theirs if name not in ours]


def listed(verb: str, names: list[str]) -> str:
    return textwrap.fill(f"**{verb}** " + " ".join(f"`{name}`" for name in names), 120) + "\n\n" if names else ""


def page() -> str:
    found = {path: has_and_lacks(path) for path in SHOWN.split()}
    rows = [f"| `{path}` | {len(has)} | {len(lacks)} |\n" for path, (has, lacks) in found.items()]
    sections = [f"## {path}\n\n{listed('Has', has)}{listed('Lacks', lacks)}" for path, (has, lacks) in found.items()]
    return "".join([INTRODUCTION, *rows, "\n", *sections]).rstrip() + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
