"""What is kept between calls: programs, packed weights and folded batch norms."""

import copy
import gc
import weakref

import numpy as np
import pytest
from compiler.models import Trainer, batch, mlp, programs_made
from support import assert_close, draw

import lamina
from lamina import nn
from lamina.compiler.runtime import programs
from lamina.core import dispatch
from lamina.core.dispatch import forget_plans
from lamina.core.memory.storage import Storage


def frozen_model():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(32, 192)
    return nn.Sequential(*layers).eval().requires_grad_(False)


def assert_fresh(result, model, x):
    assert_close(result, copy.deepcopy(model).to("reference")(x.to("reference")))


def kept_on(weight):
    return [value for _, value in getattr(weight._storage, "derived", {}).values()]


@pytest.fixture
def x():
    return draw(2, 3, 4, 4, dtype=lamina.float32, device="cpu")


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def assign_data(model, name):
    model.state_dict(keep_vars=True)[name].data = model.state_dict()[name] + 0.5


def tracked_write(model, name):
    model.state_dict(keep_vars=True)[name].add_(lamina.tensor(0.5, requires_grad=True)).detach_()


WRITES = {
    "in place": lambda model, name: model.state_dict(keep_vars=True)[name].add_(0.5),
    "tracked": tracked_write,
    "data": lambda model, name: model.state_dict(keep_vars=True)[name].data.add_(0.5),
    "data assigned": assign_data,
    "detached view": lambda model, name: model.state_dict()[name][1:3].add_(0.5),
    "indices": lambda model, name: model.state_dict()[name].index_put_((lamina.tensor([1]),), lamina.rand(())),
    "load_state_dict": lambda model, name: model.load_state_dict({name: model.state_dict()[name] + 0.5}, strict=False),
    "numpy": lambda model, name: model.state_dict()[name].numpy().__iadd__(0.5),
    "asarray": lambda model, name: np.asarray(model.state_dict()[name]).__iadd__(0.5),
    "dlpack": lambda model, name: lamina.from_dlpack(model.state_dict()[name]).add_(0.5),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("where", ["eager", "compiled", "mid-call"])
def test_kept_weights_follow_every_write(write, where, x):
    def around(name):
        before = model(x)
        WRITES[write](model, name)
        return before, model(x)

    model = frozen_model()
    fast = lamina.compile(model)
    fast(x)
    assert {each.numel() for weight in model.state_dict().values() for each in kept_on(weight)} >= {8 * 27, 32 * 192}
    for name in ("0.weight", "1.running_var", "1.bias", "4.weight", "4.weight"):
        if where == "mid-call":
            old = copy.deepcopy(model)
            before, after = lamina.compile(around)(name)
            assert_fresh(before, old, x), assert_fresh(after, model, x)
        else:
            lamina.compile(WRITES[write], disable=where == "eager")(model, name)
        assert_fresh(fast(x), model, x)


@pytest.mark.parametrize("share", [lamina.Tensor.numpy, np.from_dlpack, None])
def test_memory_that_was_shared_before_the_first_call(share, x):
    model = frozen_model()
    for weight in (model[0].weight, model[1].running_var, model[4].weight):
        values = share(weight) if share else np.array(weight.tolist(), np.float32)
        if not values.flags.writeable:
            pytest.skip("this NumPy cannot write through DLPack")
        weight.data = weight.data if share else lamina.from_numpy(values)
        lamina.compile(model)(x)
        values += 0.5
        assert_fresh(lamina.compile(model)(x), model, x)


def test_a_folded_norm_follows_its_settings_and_training(x):
    model = frozen_model()
    for change in (model.eval, lambda: setattr(model[1], "eps", 0.5), lambda: model.train()(x), model.eval):
        change()
        twin = copy.deepcopy(model)
        assert_fresh(lamina.compile(model)(x), twin, x)


def test_an_interrupted_write_is_followed_too(x, monkeypatch):
    def interrupted(plan, operands, execute=dispatch.execute):
        execute(plan, operands)
        raise KeyboardInterrupt

    model = frozen_model()
    lamina.compile(model)(x)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(dispatch, "execute", interrupted)
        model[4].weight.add_(0.5)
    assert_fresh(lamina.compile(model)(x), model, x)


def test_weights_are_packed_once_for_every_batch_size_and_part():
    weights, x = draw(3, 192, 32, dtype=lamina.float32, device="cpu"), draw(5, 32, dtype=lamina.float32, device="cpu")
    fast = lamina.compile(lambda x: [x @ weight.T for weight in weights])
    fast(x)
    kept = kept_on(weights)
    for got, weight in zip(fast(x[:3]), weights):
        assert_close(got, x[:3].numpy() @ np.array(weight.tolist()).T)
    assert len(kept) == 3 and list(map(id, kept_on(weights))) == list(map(id, kept))


def test_a_window_that_slides_over_a_tensor_does_not_pile_up_copies():
    data, x = draw(300, 32, dtype=lamina.float32, device="cpu"), draw(5, 32, dtype=lamina.float32, device="cpu")
    for start in range(100):
        lamina.compile(lamina.mm)(x, data[start : start + 192].T)
    assert len(kept_on(data)) == 1


def test_kept_weights_go_with_the_model(x, no_collector):
    model = frozen_model()
    fast = lamina.compile(model)
    fast(x)
    storages = [
        weakref.ref(each._storage) for weight in model.state_dict().values() for each in (weight, *kept_on(weight))
    ]
    del model, fast
    assert len(storages) > 6 and not any(storage() for storage in storages)


@pytest.mark.parametrize("form", ["step", "module"])
def test_training_makes_no_cycles_and_does_not_grow(form, no_collector):
    trainer, data = Trainer(mlp(), optimizer=lamina.optim.Adam), batch()
    trainer.model = lamina.compile(trainer.model, disable=form == "step")
    step, counts = lamina.compile(trainer.step, disable=form == "module"), []
    for _ in range(3):
        gc.collect()
        for _ in range(5):
            step(*data)
        counts.append(sum(issubclass(type(each), Storage) for each in gc.get_objects()))
    assert counts[2] <= counts[1] and gc.collect() == 0


def test_a_short_last_batch_and_a_schedule_compile_nothing_after_the_first_epochs():
    trainer, (x, labels) = Trainer(mlp(), optimizer=lamina.optim.AdamW), batch(size=14)
    forget_plans()  # in a full cache of plans, an eviction costs a program
    step, made = lamina.compile(trainer.step), []
    for _ in range(12):
        for start in range(0, 14, 4):
            trainer.optimizer.param_groups[0]["lr"] *= 0.9
            step(x[start : start + 4], labels[start : start + 4])
        made.append(programs_made())
    assert len(set(made)) == 1


def test_changing_numbers_and_offsets_compile_nothing():
    data, results, before = draw(40), lamina.zeros(30, dtype=lamina.float64, device="reference"), programs_made()
    for n in range(30):
        with lamina.fusion():
            results[n] = (data[n : n + 5] * (n / 7) + data[39 - n] - n).sum()
    assert programs_made() <= before + 1
    assert_close(results[9], (data[9:14] * (9 / 7) + data[30] - 9).sum())


def test_the_programs_are_bounded(monkeypatch):
    programs.clear()
    monkeypatch.setattr(programs, "limit", 8)
    for length in [*range(1, 30), 1]:
        assert lamina.compile(lambda x: (x * 2).sum())(lamina.ones(length, device="reference")).item() == 2 * length
    assert programs.statistics().entries <= 8


def test_packed_copies_of_ever_new_parts_of_a_weight_are_bounded():
    table, x = (draw(n, 32, dtype=lamina.float32, device="cpu") for n in (64 * 24, 5))
    fast = lamina.compile(lambda n: x @ table[:n].T)
    for n in range(64, len(table) + 1, 64):
        assert_close(fast(n), x @ table[:n].T)
    assert table.nbytes < sum(copy.nbytes for _, copy in table._storage.derived.values()) <= 8 * table.nbytes
