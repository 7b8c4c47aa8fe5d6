"""The manual's Python runs, page by page and from top to bottom.

A `python` block is run, and a `pycon` block must also print what it shows. Two first lines keep a block from running:
`# Needs ...` says what a test cannot have, and `# From PATH` quotes a file of the source. A block that names a
GPU device runs only where there is one.
"""

import ast
import doctest
import re
from pathlib import Path

import pytest
from hub_stand_ins import write_stand_ins

from lamina.core.device import ACCELERATORS, is_available

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]


def blocks_of(page):
    """Each block's language, its line in the page, and its code."""
    text = page.read_text(encoding="utf-8")
    found = re.finditer(r"^```(py\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [(block[1], text.count("\n", 0, block.start(2)), block[2]) for block in found]


def can_run(code):
    return not code.startswith("# Needs ") and all(is_available(name) for name in ACCELERATORS if f'"{name}"' in code)


def check_quotation(code):
    heading, *lines = [line.strip() for line in code.splitlines()]
    source = (ROOT / "src/lamina" / heading.removeprefix("# From ")).read_text(encoding="utf-8")
    assert [line for line in lines if line not in source and line != "..."] == []


def run_session(code, names, page, line):
    session = doctest.DocTestParser().get_doctest(code, names, page.name, str(page), line)
    assert doctest.DocTestRunner(verbose=False).run(session, clear_globs=False).failed == 0
    names.update(session.globs)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks_of(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    write_stand_ins("".join(code for _, _, code in blocks_of(page)))
    names = {"__name__": "manual"}
    for language, line, code in blocks_of(page):
        assert language in ("python", "pycon")
        if not can_run(code):
            ast.parse(code)
        elif code.startswith("# From "):
            check_quotation(code)
        elif language == "pycon":
            run_session(code, names, page, line)
        else:
            exec(compile("\n" * line + code, page, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([\w./-]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_navigation_lists_every_page():
    listed = re.findall(r'"([\w-]+\.md)"', (ROOT / "zensical.toml").read_text(encoding="utf-8"))
    assert sorted(listed) == [page.name for page in MANUAL]
