import pytest


@pytest.fixture(autouse=True)
def _prompt_studies(monkeypatch):
    """Studies that do not pay come ever more seldom, and most changes would find no replay to invalidate."""
    monkeypatch.setattr("lamina.transforms.replay.paths._LONGEST_WAIT", 1)
