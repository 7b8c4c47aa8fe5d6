"""Replayed steps, whose checks of values a GPU answers late."""

from transforms.replay.counting import paths_taken
from transforms.replay.test_paths import check_whole_step

import lamina


def test_a_whole_step_is_replayed(device):
    check_whole_step(device)


def test_a_value_that_flips_holds_back_the_writes_before_it(device):
    total = lamina.zeros(2, device=device)

    @lamina.compile
    def add(x):
        total.add_(x + lamina.tensor([0.0, 1.0], device=device))
        return total * 2 if (x > 0).all() else -total

    with paths_taken() as taken:
        results = [add(lamina.full((2,), x, device=device)).tolist() for x in (1.0, 1.0, 1.0, -1.0, 1.0)]
    assert results == [[2, 4], [4, 8], [6, 12], [-2, -6], [6, 16]] and taken.count("replayed") == 2
