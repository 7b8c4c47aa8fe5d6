import json

import pytest
from hardening.effort import EFFORT
from hardening.processes import run_module
from hardening.soak import ROUNDS, SOAKS

# By how much the peak of the last third of the rounds may pass that of those before. Caches drop a quarter of their
# entries at a time, and a loader of code keeps some bytes for each of its 500 loads, so memory goes up and down.
SLACK = {"resident bytes": 0.03, "objects": 0.025, "code": 0.05, "files": 0, "threads": 0, "mapped files": 0}
if EFFORT > 1:  # the caches are larger, and so is a quarter of them
    SLACK["objects"] = 0.1


@pytest.mark.parametrize("name", SOAKS)
def test_what_a_process_holds_levels_off(name, tmp_path):
    rounds = [json.loads(line) for line in run_module("hardening.soak", tmp_path, name).splitlines()]
    assert len(rounds) == ROUNDS
    for measure, slack in SLACK.items():
        counts = [each[measure] for each in rounds]
        assert max(counts) <= (1 + slack) * max(counts[: 2 * ROUNDS // 3]), (measure, counts)
