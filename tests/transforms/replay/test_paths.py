"""Which calls are replayed, recorded or eager, and what `explain` says of that."""

import copy
import logging
import pickle
import sys

import numpy as np
import pytest
from compiler.models import Trainer, assert_same_gradients, assert_same_state, batch, mlp, programs_made
from support import assert_close
from transforms.replay.counting import frames_of_call, paths_taken

import lamina
from lamina import nn
from lamina.nn import functional as F
from lamina.train import Learner
from lamina.transforms.replay import paths

WARM = ["recorded", "studied"]


def deep(layers, width=4):
    hidden = [layer for _ in range(layers) for layer in (nn.Linear(width, width), nn.Tanh())]
    return nn.Sequential(*hidden, nn.Linear(width, 3)).double()


def whole_step(model, device):
    """With all that a replay must repeat: draws, statistics, a scaler, clipping, counts and a schedule."""
    optimizer = lamina.optim.AdamW(model.parameters(), 0.01)
    schedule = lamina.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
    scaler = lamina.amp.GradScaler(device, init_scale=4.0, growth_interval=3)

    def step(x, labels):
        optimizer.zero_grad()
        with lamina.autocast(device):
            loss = F.cross_entropy(model(x), labels)
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        return loss.detach()

    return step, lambda: (scaler.state_dict(), schedule.get_last_lr(), lamina.get_rng_state().tolist())


def check_whole_step(device):
    """Against the recorded step, which rounds alike. The sixth batch overflows, so that its update is skipped."""
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.3), nn.Tanh(), nn.Linear(8, 3))
    model.insert(0, nn.BatchNorm1d(4))
    model[1].register_forward_hook(lambda module, args, output: output * model.gain)
    model.register_buffer("gain", lamina.ones(()))
    original, outcomes = copy.deepcopy(model.to(device).state_dict()), []
    for without in (["replay", "eager"], []):
        lamina.manual_seed(0)
        model.load_state_dict(original)
        step, state = whole_step(model, device)
        step, losses = lamina.compile(step, without=without), []
        with paths_taken() as taken:
            for number in range(9):
                x, labels = batch(number, device="cpu")
                model.gain.fill_(float("inf") if number == 5 else 1)
                losses.append((step(x.float().to(device), labels.to(device)).item(), state()))
        outcomes.append((losses, copy.deepcopy(model.state_dict())))
    assert taken == [*WARM, *["replayed"] * 3, "recorded", *["replayed"] * 3]
    np.testing.assert_equal(outcomes[0][0], outcomes[1][0])
    lamina.testing.assert_close(outcomes[0][1], outcomes[1][1], rtol=0, atol=0)


def test_a_whole_step_is_replayed():
    check_whole_step("cpu")


def test_a_replay_uses_the_program_of_the_recorded_step():
    step, data = lamina.compile(Trainer(mlp("cpu")).step), batch(device="cpu")
    step(*data)
    before = programs_made()
    with paths_taken() as taken:
        step(*data), step(*data)
    assert taken == ["studied", "replayed"] and programs_made() == before


@pytest.mark.parametrize("layers", [1, 15])
def test_a_module_is_replayed_with_its_backward_outside(layers):
    eager = deep(layers)
    fast = lamina.compile(copy.deepcopy(eager))
    with paths_taken() as taken:
        for seed in range(5):
            x, labels = batch(seed, device="cpu")
            for model in (eager, fast):
                F.cross_entropy(model(x), labels).backward()
            assert_same_gradients(fast, eager)
    assert taken == [*WARM, *["replayed"] * 3]
    assert (fast(x).grad_fn.hooks is not None) == (layers > 1)  # a short backward gains nothing by being recorded


def test_frames_of_a_replayed_call():
    """None is the user's, and a step has just those that take memory for its gradients and count."""
    counts = []
    for layers in (2, 12):
        model, data = deep(layers), batch(device="cpu")
        infer, step = lamina.compile(model), lamina.compile(Trainer(model, lamina.optim.AdamW).step)
        with lamina.no_grad():
            names = [frames_of_call(infer, data[0]) if n == 2 else infer(data[0]) for n in range(3)][-1]
        assert len(names) <= 16 and not any("forward" in name for name in names)
        step(*data), step(*data), step(*data)  # the third fills the pool of buffers
        counts.append(len(frames_of_call(step, *data)))
    assert counts[0] <= 70 and counts[1] - counts[0] <= 10 * 4


@pytest.mark.parametrize("options", [{}, {"accumulate": 2, "clip_norm": 1.0}], ids=["plain", "accumulating"])
def test_the_learner_is_replayed(options):
    batches, models = [batch(seed, device="cpu") for seed in range(16)], [mlp("cpu")]
    models.append(copy.deepcopy(models[0]))
    for model, compiles in zip(models, (False, True)):
        optimizer = lamina.optim.SGD(model.parameters(), 0.1, 0.9)
        schedule = lamina.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        learner = Learner(
            model, optimizer, F.cross_entropy, schedule=schedule, compile=compiles, progress=False, **options
        )
        with paths_taken() as taken:
            learner.fit(batches)
    assert taken[-8:] == ["replayed"] * 8
    assert_same_state(*models)


@pytest.mark.parametrize("watch", [sys.settrace, sys.setprofile])
def test_a_debugger_or_a_profiler_sees_the_python(watch):
    def double(x):
        return x * 2

    function, x, seen = lamina.compile(double), lamina.ones(3), []
    function(x), function(x), function(x)
    watch(lambda frame, event, _: seen.append(frame.f_code) if event == "call" else None)
    try:
        function(x)
    finally:
        watch(None)
    assert double.__code__ in seen


def logging_call(model, log):
    return lambda x: log.append(1) or model(x)


@pytest.mark.parametrize(
    ("width", "without", "later"), [(4, (), []), (4, ["eager"], ["recorded"]), (512, (), ["recorded"])]
)
def test_a_refused_function_is_eager_unless_recording_pays(width, without, later):
    model, log, x = deep(3, width), [], lamina.ones(32, width, dtype=lamina.float64)
    function = lamina.compile(logging_call(model, log), without=without)
    with lamina.no_grad(), paths_taken() as taken:
        for _ in range(100):
            assert_close(function(x), model(x))
    assert taken == WARM * 2 + later * 96 and len(log) == 100
    with lamina.no_grad():
        assert lamina.explain(function, x).path == ("recorded" if later else "eager")


def test_a_small_function_whose_sizes_never_recur_makes_no_more_programs():
    function = lamina.compile(lambda x: (x * 2).sum())
    for size in range(2, 200):
        before = programs_made()
        assert function(lamina.ones(size)).item() == 2 * size
        assert (programs_made() == before) or size < paths._RAGGED + 2
    assert len(function._paths._cases) <= paths._MOST_SIGNATURES


def test_a_run_of_eager_calls_ends_when_bits_must_repeat():
    log, x = [], lamina.ones(1)
    function = lamina.compile(lambda x: log.append(x + 1))
    with paths_taken() as taken:
        for _ in range(10):
            function(x)
        before = len(taken)
        try:
            lamina.use_deterministic_algorithms(True)
            function(x)
        finally:
            lamina.use_deterministic_algorithms(False)
    assert before < 10
    assert taken[before:] == ["recorded"]


def test_studies_grow_rare_when_they_do_not_pay():
    state = {"gain": 0.0}
    function, x = lamina.compile(lambda x: x * state["gain"]), lamina.ones(1)
    with paths_taken() as taken:
        for state["gain"] in map(float, range(1, 600)):
            assert function(x).item() == state["gain"]
    assert taken.count("studied") == 4
    assert lamina.explain(function, x).refusal.reason == "reads `state['gain']`, which changes between calls"


def test_a_compiled_module_is_copied_without_its_replays():
    model, x = lamina.compile(deep(1)), batch(device="cpu")[0]
    model(x), model(x), model(x)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        nn.init.zeros_(other[2].weight)
        assert_close(other(x), other[2].bias.expand(len(x), 3))


losses, table, calls = [], np.ones(3), 0


def appends(x):
    losses.append(x.sum())


def prints(x):
    print("a step")


def counts(x):
    global calls
    calls += 1


def reads(x):
    return x.sum().item()


def draws(x):
    return x * np.random.rand()


def indexes(x):
    return x * table[0]


def logs(x):
    logging.getLogger("replay").error("a step")


class Counter(nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += 1


@pytest.mark.parametrize(
    ("function", "line", "text"),
    [
        (appends, 1, "appends to `losses`; return the value instead"),
        (prints, 1, "calls `print`; return what you want to show"),
        (counts, 2, "assigns the global `calls`"),
        (reads, 1, "reads the value of a floating-point tensor; return the tensor"),
        (draws, 1, "draw with lamina.rand"),
        (indexes, 1, "uses `table`, a `numpy.ndarray`, whose state is out of sight; make it a tensor"),
        (logs, 1, "outside the compiled function"),
        (Counter(), 1, "assigns `Counter.steps`"),
    ],
)
def test_explain_names_the_line_and_what_to_change(function, line, text):
    report, code = lamina.explain(function, lamina.ones(3)), getattr(function, "forward", function).__code__
    assert report.path != "replayed" and report.refusal[2:] == (__file__, code.co_firstlineno + line)
    assert text in repr(report) and f"line {report.refusal.line} " in repr(report)


def test_explain_names_values_that_do_not_last():
    function = lamina.compile(lambda x: x * int((x > 0).sum()))
    for size in range(1, 8):
        assert function((lamina.arange(8) < size).float()).sum() == size * size
    assert "values that differ" in lamina.explain(function, lamina.ones(8)).refusal.reason


def test_explain_finds_nothing_against_a_plain_model():
    report = lamina.explain(deep(1), batch(device="cpu")[0])
    assert (report.path, report.refusal) == ("replayed", None)
