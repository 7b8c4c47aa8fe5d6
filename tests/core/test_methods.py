import runpy
from pathlib import Path


def test_the_stub_has_not_drifted():
    generator = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "generate_stub.py"))
    assert generator["is_current"](), "run python tools/generate_stub.py"
