import pytest
from support import assert_close, draw

import lamina
from lamina.compiler import tuning
from lamina.compiler.runtime import programs
from lamina.kernel import object_cache
from lamina.nn import functional as F


def loss_and_gradients(x, filters, weight):
    loss = (F.conv2d(x, filters, padding=1).flatten(1) @ weight).square().mean()
    return loss, *lamina.autograd.grad(loss, (x, filters, weight))


@pytest.fixture
def tune(tmp_path, monkeypatch):
    """Compiles afresh, checks the results, and gives the number of choices that were measured."""
    measured, runnable = [], tuning._runnable
    monkeypatch.setenv("LAMINA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tuning, "_SECONDS", 0)
    monkeypatch.setattr(tuning, "_runnable", lambda schedule: measured.append(None) or runnable(schedule))

    def run(mode="max-autotune"):
        programs.clear(), measured.clear()
        given, plain = (
            [
                draw(*x, dtype=lamina.float32, device=device).requires_grad_()
                for x in ((3, 9, 5, 6), (8, 9, 3, 3), (240, 7))
            ]
            for device in ("cpu", "reference")
        )
        for got, wanted in zip(lamina.compile(loss_and_gradients, mode=mode)(*given), loss_and_gradients(*plain)):
            assert_close(got, wanted)
        return len(measured)

    return run


def test_winners_are_measured_once_and_then_read_from_disk(tune):
    assert tune("default") == 0
    assert tune() > 8
    assert tune() == 0


@pytest.mark.parametrize("damage", [lambda record: b"", lambda record: record[:-1] + b"9"])
def test_a_damaged_record_costs_only_a_new_measurement(damage, tune):
    tune()
    records = [path for path in object_cache.directory().iterdir() if path.stat().st_size < 40]
    for path in records:
        path.write_bytes(damage(path.read_bytes()))
    assert records and tune() > 0
    assert tune() == 0


@pytest.mark.parametrize("place", range(4))
def test_whichever_choice_wins_is_right(place, tune, monkeypatch):
    monkeypatch.setattr(tuning, "_winner", lambda device, question, choices, _: choices[place % len(choices)])
    tune()


def test_inference_and_a_device_with_nothing_to_choose(device, tune):
    x, filters = (draw(*shape, dtype=lamina.float32) for shape in ((2, 9, 5, 6), (8, 9, 3, 3)))
    assert_close(lamina.compile(F.conv2d, mode="max-autotune")(x.to(device), filters.to(device)), F.conv2d(x, filters))
