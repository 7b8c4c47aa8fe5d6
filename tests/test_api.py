import runpy
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[1] / "tools"


@pytest.fixture(scope="module")
def tool():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(TOOLS)
        return runpy.run_path(str(TOOLS / "pin_api.py"))


def test_the_public_api_is_the_one_that_is_pinned(tool):
    present, pinned = tool["present"](), tool["pinned"]()
    assert tool["breaks"](present, pinned) == []
    assert present.items() - pinned.items() == set(), "run python tools/pin_api.py"


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("(a, b=1, more=0, *, c=2)", True),
        ("(a, b=1, c=2, **more)", True),
        ("(a=0, b=1, *, c=2)", True),
        ("(a, b=2, *, c=2)", False),
        ("(a, more=0, b=1, *, c=2)", False),
        ("(a, *, b=1, c=2)", False),
        ("(x, b=1, *, c=2)", False),
        ("(a, b=1)", False),
        ("(a, b=1, *, c=2, needed)", False),
    ],
)
def test_which_changes_break_a_call(tool, new, is_compatible):
    assert tool["still_takes"](new, "(a, b=1, *, c=2)") == is_compatible
