import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "name",
    [
        "README.md",
        "docs/compiling.md",
        "docs/complex.md",
        "docs/distributions.md",
        "docs/einsum.md",
        "docs/learner.md",
        "docs/linalg.md",
        "docs/fft.md",
        "docs/finetuning.md",
        "docs/optimizers.md",
        "docs/modules.md",
        "docs/quantization.md",
        "docs/training.md",
        "docs/transforms.md",
    ],
)
def test_the_examples_run(name):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(encoding="utf-8"), re.DOTALL)
    assert blocks
    exec("".join(blocks), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([\w./-]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
