import pytest

from lamina.demo.training import BATCH, CONTEXT, CharacterTrainer
from lamina.train.warmup import rate_factor


def test_the_learning_rate_rises_and_then_falls_to_a_tenth():
    factors = [rate_factor(step, 1000) for step in range(1001)]
    assert factors.index(max(factors)) == 49
    assert (factors[0], factors[500], factors[1000]) == pytest.approx((0.02, 0.55, 0.1))


def test_the_shortest_text_gives_one_stretch_and_its_successors():
    inputs, targets = CharacterTrainer("".join(chr(48 + n) for n in range(CONTEXT + 1)), seed=0).batch()
    assert inputs.tolist() == [list(range(CONTEXT))] * BATCH
    assert targets.tolist() == [list(range(1, CONTEXT + 1))] * BATCH
