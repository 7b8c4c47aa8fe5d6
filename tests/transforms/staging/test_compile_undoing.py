"""After a compiled step fails, everything is as eager code would have left it."""

import copy
import itertools

import pytest
from compiler.models import assert_same_gradients, assert_same_state, batch, mlp
from support import assert_close, draw

import lamina
from lamina import nn, optim
from lamina.compiler import runtime
from lamina.core import plan as plans
from lamina.core.errors import OutOfMemoryError
from lamina.nn import functional as F


class Rebinding(optim.Optimizer):
    """As many of other packages' optimizers are written: nothing is updated in place."""

    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})

    def step(self):
        for group in self.param_groups:
            group["steps"] = group.get("steps", 0) + 1
            for x in group["params"]:
                state = self.state[x]
                state["mean"] = 0.5 * state.get("mean", 0) + x.grad
                state["count"] = state.get("count", 0) + 1
                x.data = x.data - group["lr"] * state["mean"]


OPTIMIZERS = {
    "SGD": lambda parameters: optim.SGD(parameters, 0.1, momentum=0.9, dampening=0.5),
    "NAdam": lambda parameters: optim.NAdam(parameters, eps=1e-3),
    "ASGD": optim.ASGD,
    "rebinding": Rebinding,
}


class Run:
    """Two batches to a step, so that the second can fail between the first one's backward and the update."""

    def __init__(self, model, optimizer, known=lambda labels: labels):
        self.model, self.known = copy.deepcopy(model), known
        self.model.register_buffer("average", draw(1).sum())
        self.model.calls = 0
        self.optimizer = OPTIMIZERS[optimizer](self.model.parameters())
        self.schedule = optim.lr_scheduler.CosineAnnealingWarmRestarts(self.optimizer, 3)
        self.generator = lamina.Generator().manual_seed(1)

    def step(self, *batches):
        for x, labels in batches:
            noise = lamina.randn(x.shape, generator=self.generator, dtype=x.dtype, device=x.device)
            loss = F.cross_entropy(self.model(x + noise), self.known(labels))
            loss.backward()
            self.model.average = 0.5 * self.model.average + loss.detach()
            self.model.calls += 1
        self.optimizer.step()
        self.schedule.step()
        self.optimizer.zero_grad()

    def assert_same_as(self, eager):
        assert_same_state(self.model, eager.model)
        assert_same_gradients(self.model, eager.model)
        ours, theirs = (run.optimizer.state_dict() for run in (self, eager))
        assert ours["param_groups"] == theirs["param_groups"]
        lamina.testing.assert_close(ours["state"], theirs["state"], rtol=1e-6, atol=1e-9)
        assert self.schedule.state_dict() == eager.schedule.state_dict()
        assert (self.model.calls, self.generator.get_offset()) == (eager.model.calls, eager.generator.get_offset())


def small():
    return nn.Sequential(nn.Linear(4, 3, bias=False), nn.BatchNorm1d(3)).double().to("reference")


@pytest.mark.parametrize("known", [lambda labels: labels, lambda labels: labels.double().long()], ids=["early", "late"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_bad_label(optimizer, known):
    eager, fast = (Run(model, optimizer, known) for model in [small()] * 2)
    for seed, bad in enumerate([0, None, 1, None]):
        batches = [batch(seed), batch(seed + 1)]
        if bad is not None:
            batches[bad][1].fill_(3)
        for step in (eager.step, lamina.compile(fast.step)):
            if bad is None:
                step(*batches)
            else:
                with pytest.raises(IndexError, match="out of"):
                    step(*batches)
        fast.assert_same_as(eager)


@pytest.fixture
def memory(monkeypatch):
    """No program finds memory, and neither does the op that `memory.left` counts down to."""

    def runner(plan, launch, make=plans._runner):
        run = make(plan, launch)

        def counted(operands):
            if plan.has_work and plan.name != "check" and next(runner.left) == 0:
                raise OutOfMemoryError("no memory")
            return run(operands)

        return counted

    class Large(runtime.Program):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.created = [(lambda: lamina.empty(1 << 50), None)]

    runner.left = itertools.repeat(1)
    lamina.caches.clear()
    monkeypatch.setattr(plans, "_runner", runner)
    monkeypatch.setattr(runtime, "Program", Large)
    yield runner
    lamina.caches.clear()


@pytest.mark.parametrize("optimizer", ["NAdam", "rebinding"])
def test_no_memory_at_any_op(optimizer, memory):
    model, failures = nn.Linear(4, 3).double().to("reference"), 0
    for moment in itertools.count():
        eager, fast = Run(model, optimizer), Run(model, optimizer)
        data, raised = batch(), 0
        for step in (eager.step, lamina.compile(fast.step)):
            memory.left = itertools.count(-moment)
            try:
                step(data)
            except OutOfMemoryError:
                raised += 1
        memory.left = itertools.repeat(1)
        if not raised:
            break
        failures += 1
        assert raised == 2
        assert_same_state(fast.model, eager.model)
        assert_same_gradients(fast.model, eager.model)
        for run in (eager, fast):
            lamina.compile(run.step)(data)
        assert all(x.isfinite().all() for x in fast.model.parameters())
    assert failures > 10


def test_a_program_that_is_too_large_for_memory_keeps_the_weights():
    model = nn.Linear(2, 2)
    optimizer, before = optim.Adam(model.parameters()), copy.deepcopy(model)

    def step():
        huge = lamina.ones(2).expand(1 << 48, 2).cumsum(0)
        (model(huge[-1]).sum()).backward()
        optimizer.step()

    with pytest.raises(RuntimeError, match="memory"):
        lamina.compile(step)()
    assert_same_state(model, before)
    assert not optimizer.state and model.weight.grad is None


def test_the_ops_still_run_if_the_compiler_raises(monkeypatch):
    def broken(*_):
        raise ZeroDivisionError("a fault in a pass")

    model = mlp()
    eager, fast = Run(model, "SGD"), Run(model, "SGD")
    runtime.programs.clear()
    monkeypatch.setattr(runtime, "Program", broken)
    eager.step(batch())
    with pytest.raises(ZeroDivisionError, match="a fault in a pass"):
        lamina.compile(fast.step)(batch())
    assert_close(fast.model[0].weight, eager.model[0].weight)


BAD_INDICES = {
    "labels": lambda x, n: F.cross_entropy(x, n),
    "shifted labels": lambda x, n: F.cross_entropy(x, F.pad(n, (0, 1), value=-100)[1:].contiguous()),
    "narrow labels": lambda x, n: F.nll_loss(x, n.int().long()),
    "embedding": lambda x, n: F.embedding(n + 1, x),
    "gather": lambda x, n: x.gather(1, n[:, None]),
    "index": lambda x, n: x[lamina.arange(2, device=x.device), n],
    "scatter": lambda x, n: x.index_add_(0, n, x * 2),
}


@pytest.mark.parametrize("name", BAD_INDICES)
def test_a_known_index_raises_at_its_own_line(name, device):
    """So no Python after it runs, whatever that does, and a `try` around it works."""

    def function(x, n):
        masked = n.clone()
        masked[n == 7] = 0
        try:
            BAD_INDICES[name](x * 2, masked)
        except IndexError:
            return "caught"
        return "passed"

    x, fast = draw(2, 3, device=device), lamina.compile(function)
    assert [fast(x, lamina.tensor(n, device=device)) for n in ([7, 0], [0, 5])] == ["passed", "caught"]


LATE_FAILURES = {
    "index": lambda x: x[x.long() + 5],
    "integers": lambda x: x.long()[x.long() + 5],
    "division": lambda x: 1 // (x.long() - 1),
    "inverse": lambda x: lamina.linalg.inv(x),
    "cholesky": lambda x: lamina.linalg.cholesky(-x),
}


@pytest.mark.parametrize("name", LATE_FAILURES)
def test_a_try_in_the_function_sees_any_bad_value(name):
    model, x = small(), lamina.ones(2, 2, device="reference")

    def function():
        model.eval()
        try:
            with lamina.no_grad():
                LATE_FAILURES[name](x * 1)
        except RuntimeError:
            return "caught"
        finally:
            model.train()

    assert lamina.compile(function)() == "caught" and model.training
    with lamina.fusion():
        try:
            LATE_FAILURES[name](x * 1)
        except RuntimeError:
            return
    pytest.fail("the block caught nothing")


def test_a_with_block_or_a_try_around_the_call_splits_nothing():
    x = draw(2, 2)

    def function():
        with lamina.no_grad():
            return [lamina.linalg.inv(x * 2)[x.argmax(0)] + 1 for _ in range(2)]

    try:
        programs = lamina.explain(function).programs
    except lamina.linalg.LinAlgError:
        programs = []
    assert len(programs) == 1


def test_a_scaler_goes_on_after_a_failure():
    model, scaler = small(), lamina.amp.GradScaler("cpu", growth_interval=1)
    optimizer = optim.SGD(model.parameters())

    @lamina.compile
    def step(x, labels):
        scaler.scale(F.cross_entropy(model(x), labels.double().long())).backward()
        scaler.step(optimizer)
        scaler.update()

    x, labels = batch()
    with pytest.raises(IndexError):
        step(x, labels + 3)
    step(x, labels)
    assert scaler.get_scale() == 2**17


@pytest.mark.parametrize("is_forked", [False, True])
def test_the_generator_is_left_where_the_failure_found_it(is_forked):
    x = draw(2)

    def function():
        x[x.long() + 9]
        lamina.rand_like(x)
        lamina.manual_seed(3)

    def forked():
        with lamina.random.fork_rng():
            lamina.rand_like(x)
            function()

    before = lamina.get_rng_state().tolist()
    with pytest.raises(IndexError):
        lamina.compile(forked if is_forked else function)()
    assert lamina.get_rng_state().tolist() == before


def test_gradients_that_a_step_drops_are_no_results_of_its_program():
    run = Run(small(), "SGD")
    run.step(batch())
    [program] = lamina.explain(run.step, batch()).programs
    results = len(program.optimized.outputs)
    run.optimizer.zero_grad = lambda: None
    [program] = lamina.explain(run.step, batch()).programs
    assert len(program.optimized.outputs) == results + len(list(run.model.parameters()))
