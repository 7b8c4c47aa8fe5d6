"""Seeing which path calls take, without changing it."""

import sys
from contextlib import contextmanager
from unittest.mock import patch

from lamina.core.recording.declarations import Deed, does
from lamina.transforms.replay import paths
from lamina.transforms.replay.replay import MISSED, Replay
from lamina.transforms.replay.study import Study


@contextmanager
def paths_taken():
    """Gives a list that gets "replayed", "studied" or "recorded" for each call that is not eager."""
    taken, run, study, recorded = [], Replay.run, Study.__call__, paths.recorded

    @does(Deed.NOTHING)  # or a study would refuse a function that calls a compiled one
    def note(path):
        taken.append(path)

    def replaying(*arguments):
        if (result := run(*arguments)) is not MISSED:
            note("replayed")
        return result

    with (
        patch.object(Replay, "run", replaying),
        patch.object(Study, "__call__", lambda *arguments: note("studied") or study(*arguments)),
        patch.object(paths, "recorded", lambda *arguments: note("recorded") or recorded(*arguments)),
    ):
        yield taken


def frames_of_call(function, *arguments):
    """The names of the Python functions that a call runs, when it takes no notice of being profiled."""
    names = []
    with patch.object(paths, "_is_watched", bool):
        sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_qualname) if event == "call" else None)
        try:
            function(*arguments)
        finally:
            sys.setprofile(None)
    return names
