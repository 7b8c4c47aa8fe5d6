import runpy
from pathlib import Path

TOOLS = Path(__file__).parents[1] / "tools"


def test_the_table_of_ops_is_current(monkeypatch):
    monkeypatch.syspath_prepend(TOOLS)
    generator = runpy.run_path(str(TOOLS / "generate_op_table.py"))
    written = generator["PAGE"].read_text(encoding="utf-8")
    assert written.splitlines() == generator["page"]().splitlines(), "run python tools/generate_op_table.py"


def test_the_page_of_coverage_is_current():
    generator = runpy.run_path(str(TOOLS / "generate_coverage.py"))
    written = generator["PAGE"].read_text(encoding="utf-8")
    assert written.splitlines() == generator["page"]().splitlines(), "run python tools/generate_coverage.py"
