"""A call that is like an earlier one gets the launches that lowering it would have given."""

import pytest
from compiler.models import Compilation
from support import draw

import lamina
from lamina.devices.cpu import lowering
from lamina.devices.cpu.products import contraction
from lamina.nn import functional as F


def layers(x, weights):
    for weight in weights:
        x = F.layer_norm(x + (x @ weight).tanh(), x.shape[-1:])
    return x


def steps(x, weights):
    """The same calls at other offsets, some of them with temporaries, in place, or on the host."""
    for number in range(len(weights)):
        x[number] += x[number - 1, weights[number, 0].argsort()] * number
        x[number : number + 2].mul_(lamina.fft.fft(x[number]).real)
    return x.sum(0)


@pytest.mark.parametrize("function", [layers, steps])
def test_launches_are_those_of_lowering_each_call(function, monkeypatch):
    compiled = Compilation(function, draw(40, 24, device="cpu"), draw(6, 24, 24, device="cpu"))

    def described(program):
        offsets, arena_bytes = program.arena()
        places = [[program._locate(x, offsets) for x in each.operands] for each in program.launches]
        rest = [[getattr(each, name, None) for name in ("kernel", "params", "chunks")] for each in program.launches]
        return places, rest, arena_bytes, program.origins

    repeating = described(compiled.lowered)
    monkeypatch.setattr(lowering, "_MANY_CALLS", 1 << 30)
    assert repeating == described(compiled.lowered)


def test_equal_layers_are_lowered_once(monkeypatch):
    compiled = Compilation(layers, draw(40, 24, device="cpu"), draw(6, 24, 24, device="cpu"))
    products, run_product = [], contraction.run_product
    monkeypatch.setattr(contraction, "run_product", lambda *given: products.append(run_product(*given)))
    assert len(compiled.lowered.launches) >= 12 and 1 <= len(products) <= 2
