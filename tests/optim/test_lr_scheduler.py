import pytest
from support import draw

import lamina
from lamina.optim import SGD
from lamina.optim import lr_scheduler as schedules


class Harmonic(schedules.LRScheduler):
    def get_lr(self):
        return [base / (self.last_epoch + 1) for base in self.base_lrs]


def warm_up_then_fall(optimizer):
    parts = [schedules.LinearLR(optimizer, 0.5, total_iters=2), schedules.CosineAnnealingLR(optimizer, 2)]
    return schedules.SequentialLR(optimizer, parts, [2])


def nested(optimizer):
    parts = [warm_up_then_fall(optimizer), schedules.ConstantLR(optimizer, 0.1)]
    return schedules.SequentialLR(optimizer, parts, [4])


CASES = [
    (lambda o: schedules.LambdaLR(o, lambda epoch: epoch), [0, 1, 2, 3, 4]),
    (lambda o: schedules.StepLR(o, 2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
    (lambda o: schedules.MultiStepLR(o, [1, 3, 3], 0.5), [1, 0.5, 0.5, 0.125, 0.125]),
    (lambda o: schedules.ExponentialLR(o, 2), [1, 2, 4, 8, 16]),
    (lambda o: schedules.ConstantLR(o, 0.5, 3), [0.5, 0.5, 0.5, 1, 1]),
    (lambda o: schedules.LinearLR(o, 0.25, 1, 3), [0.25, 0.5, 0.75, 1, 1]),
    (lambda o: schedules.CosineAnnealingLR(o, 2, 0.2), [1, 0.6, 0.2, 0.6, 1]),
    (lambda o: schedules.CosineAnnealingWarmRestarts(o, 1, 2), [1, 1, 0.5, 1, 0.5 + 0.5**1.5]),
    (warm_up_then_fall, [0.5, 0.75, 1, 0.5, 0]),
    (nested, [0.5, 0.75, 1, 0.5, 0.1]),
    (Harmonic, [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5]),
]


def optimizer(lr=1.0):
    return SGD([draw(1)], lr=lr)


def rates(scheduler, count):
    seen = []
    for _ in range(count):
        seen.append(scheduler.optimizer.param_groups[0]["lr"])
        assert scheduler.get_last_lr() == seen[-1:]
        scheduler.step()
    return seen


@pytest.mark.parametrize(("make", "expected"), CASES)
def test_rates_before_and_after_resuming(make, expected):
    first, second = make(optimizer()), make(optimizer(7.0))
    start = rates(first, 2)
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    second.load_state_dict(first.state_dict())
    assert start + rates(first, 3) == start + rates(second, 3) == pytest.approx(expected)


@pytest.mark.parametrize(("make", "expected"), CASES)
def test_jumping_to_an_epoch(make, expected):
    scheduler = make(optimizer())
    scheduler.step(3)
    assert scheduler.get_last_lr() == pytest.approx([expected[3]])


def test_a_rate_that_is_a_tensor_is_changed_in_place():
    rate = lamina.tensor(1.0, device="reference")
    schedules.ExponentialLR(optimizer(rate), 0.5).step()
    assert rate.item() == 0.5


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda o: schedules.StepLR(None, 1), TypeError, "expected an Optimizer"),
        (lambda o: schedules.StepLR(o, 0), ValueError, "step_size"),
        (lambda o: schedules.StepLR(o, 1, last_epoch=3), KeyError, "initial_lr"),
        (lambda o: schedules.LambdaLR(o, [abs, abs]), ValueError, "expected 1 functions, got 2"),
        (lambda o: schedules.LinearLR(o, 0), ValueError, "start_factor"),
        (lambda o: schedules.CosineAnnealingWarmRestarts(o, 2.5), ValueError, "T_0"),
        (lambda o: schedules.SequentialLR(o, [Harmonic(o)], [1]), ValueError, "one milestone between"),
        (lambda o: schedules.SequentialLR(o, [Harmonic(optimizer())], []), ValueError, "this optimizer"),
    ],
)
def test_mistakes(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(optimizer())
