"""Replays equal eager steps of optimizers, schedules and scalers."""

import copy
import functools
import math

import pytest
from transforms.replay.staleness.cases import perhaps_refused, ramp, replayed
from transforms.replay.twins import compare

import lamina
from lamina import nn, optim
from lamina.optim import lr_scheduler


@perhaps_refused
def test_rate_that_is_set_for_the_step_only(twin):
    w = nn.Parameter(ramp())
    optimizer = optim.Adam([w], lr=0.1)

    def f(x):
        optimizer.zero_grad()
        (w * x).sum().backward()
        optimizer.param_groups[0]["lr"] = 0.5
        optimizer.step()
        optimizer.param_groups[0]["lr"] = 0.1

    twin.repeat(f, ramp())
    twin.see(w)


@perhaps_refused
def test_tensor_rate_as_argument(twin):
    w = nn.Parameter(ramp())
    lr = lamina.tensor(0.1)
    optimizer = optim.SGD([w], lr=lr)

    def f(x, r):
        r.mul_(0.5)
        optimizer.zero_grad()
        (w * x).sum().backward()
        optimizer.step()

    twin.repeat(f, ramp(), lamina.tensor(0.1))
    twin.repeat(f, ramp(), lr)
    twin.see(w, lr)


@perhaps_refused
def test_schedule_reads_a_tensor_that_the_step_writes(twin):
    w = nn.Parameter(ramp())
    optimizer = optim.SGD([w], 0.1)
    n = lamina.zeros(())
    schedule = lr_scheduler.LambdaLR(optimizer, lambda e: 1 / (1 + float(n)) if e > 3 else 1)

    def f(x):
        optimizer.zero_grad()
        (w * x).sum().backward()
        optimizer.step()
        n.add_(1)
        schedule.step()

    twin.repeat(f, ramp())
    twin.repeat(f, ramp())
    twin.see(w)


@perhaps_refused
def test_schedule_with_a_rare_effect(twin):
    w = nn.Parameter(ramp())
    optimizer = optim.SGD([w], lr=0.1)
    log = []

    def factor(step):
        if step == 8:
            log.append(step)
        return 1 if step < 8 else 0.5

    schedule = lr_scheduler.LambdaLR(optimizer, factor)

    def f(x):
        optimizer.zero_grad()
        (w * x).sum().backward()
        optimizer.step()
        schedule.step()
        return optimizer.param_groups[0]["lr"]

    for _ in range(3):
        twin.repeat(f, ramp())
    twin.see(w, log)


@replayed
def test_tensor_rate(twin):
    w = nn.Parameter(ramp())
    lr = lamina.tensor(0.1)
    optimizer = optim.Adam([w], lr=lr)

    def f(x):
        optimizer.zero_grad()
        (w * w * x).sum().backward()
        optimizer.step()
        lr.mul_(0.9)

    twin.repeat(f, ramp())
    lr.fill_(0.3)
    twin.repeat(f, ramp())
    twin.see(w, lr)


@replayed
def test_lr_read_after_the_schedule(twin):
    w = nn.Parameter(ramp())
    optimizer = optim.SGD([w], lr=0.1)
    schedule = lr_scheduler.StepLR(optimizer, 7)

    def f(x):
        optimizer.zero_grad()
        (w * x).sum().backward()
        optimizer.step()
        schedule.step()
        return optimizer.param_groups[0]["lr"]

    for _ in range(4):
        twin.repeat(f, ramp())
    twin.see(w, schedule.state_dict())


@replayed
def test_scaler_with_overflows(twin):
    m = nn.Linear(4, 4)
    optimizer = optim.AdamW(m.parameters())
    scaler = lamina.amp.GradScaler("cpu", growth_interval=4)
    schedule = lr_scheduler.ExponentialLR(optimizer, 0.9)

    def f(x):
        optimizer.zero_grad()
        scaler.scale(m(x).sum()).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(m.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()

    for n in range(30):
        twin.call(f, ramp() * (math.inf if n in (7, 12, 13, 14, 15, 25) else n))
        twin.see(m.state_dict(), scaler.state_dict(), optimizer.state_dict())


OPTIMIZERS = {
    name: getattr(optim, name)
    for name in [
        "ASGD",
        "Adadelta",
        "Adafactor",
        "Adagrad",
        "Adam",
        "AdamW",
        "Adamax",
        "Muon",
        "NAdam",
        "RAdam",
        "RMSprop",
        "Rprop",
    ]
}
OPTIMIZERS["SGD"] = functools.partial(optim.SGD, momentum=0.9, dampening=0.1, weight_decay=0.1)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_that_is_changed_between_steps(name):
    def program(twin):
        first, second, third = weights = [nn.Parameter(ramp(2, 2) * k) for k in (0.1, 0.2, 0.3)]
        optimizer = OPTIMIZERS[name]([first, second])

        def step(x):
            optimizer.zero_grad()
            ((first * second + third) * x).sin().sum().backward()
            optimizer.step()

        def train():
            twin.repeat(step, ramp(2, 2))
            twin.see(weights, optimizer.state_dict())

        train()
        saved, group = copy.deepcopy(optimizer.state_dict()), optimizer.param_groups[0]
        group.update({key: value * 0.7 for key, value in group.items() if type(value) is float})
        train()
        optimizer.load_state_dict(saved)
        train()
        first.requires_grad_(False)
        optimizer.add_param_group({"params": [third]})
        train()

    assert compare(program) >= 10


SCHEDULES = {
    "cyclic": lambda x: lr_scheduler.CyclicLR(x, 0.01, 0.1, 3),
    "one cycle that ends": lambda x: lr_scheduler.OneCycleLR(x, 0.1, 14),
    "restarts": lambda x: lr_scheduler.CosineAnnealingWarmRestarts(x, 3, 2),
    "sequential": lambda x: lr_scheduler.SequentialLR(x, [lr_scheduler.LinearLR(x), lr_scheduler.StepLR(x, 2)], [9]),
    "chained": lambda x: lr_scheduler.ChainedScheduler([lr_scheduler.ConstantLR(x), lr_scheduler.PolynomialLR(x, 12)]),
    "lambda": lambda x: lr_scheduler.LambdaLR(x, lambda step: 1 / (step + 1)),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_in_a_step_that_is_once_taken_back(name):
    def program(twin):
        weight = nn.Parameter(ramp())
        optimizer = optim.SGD([weight], 0.1, momentum=0.9)
        schedule = SCHEDULES[name](optimizer)

        def step(x):
            optimizer.zero_grad()
            (weight * x).sin().sum().backward()
            optimizer.step()
            schedule.step()
            return x if (x > 0).all() else -x

        for n in range(16):
            twin.call(step, -ramp() if n == 9 else ramp())
            twin.see(weight, copy.deepcopy(schedule.state_dict()), optimizer.state_dict())

    assert compare(program) >= 8
