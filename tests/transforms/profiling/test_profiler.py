import json
import threading
import time

import numpy as np
import pytest
from support import assert_close, draw

import lamina
from lamina.core.dispatch import state


def calls(prof, by="op"):
    return {total.name: total.calls for total in prof.totals(by)}


def of_kind(prof, kind):
    return [event for event in prof.events if event.kind == kind]


def encloses(outer, inner):
    return outer.start <= inner.start and inner.start + inner.duration <= outer.start + outer.duration + 1e-9


def chain(x):
    return (x * 2).exp() + x


def test_eager_ops_are_counted_by_name_and_keep_their_results(device):
    x = draw(3, 4, device=device)
    with lamina.profile() as prof:
        y = chain(x).exp().t()
    x.exp()
    assert_close(y, chain(x).exp().t())
    assert (calls(prof)["exp"], calls(prof)["mul"], calls(prof)["add"]) == (2, 1, 1)
    kernels = of_kind(prof, "kernel")
    assert len(kernels) == 4
    assert "exp" in kernels[1].name
    assert kernels[1].name.endswith("float64[3,4] -> float64[3,4]")
    assert all(any(encloses(op, kernel) for op in of_kind(prof, "op")) for kernel in kernels)
    assert (state.executor, state.profiler) == (None, None)


def test_backward_and_writes_in_place_are_timed():
    x, y = draw(3).requires_grad_(), draw(3)
    with lamina.profile() as prof:
        x.tanh().sum().backward()
        y.mul_(2)
    assert {"tanh", "tanh_backward", "mul"} <= calls(prof).keys()
    assert_close(y, draw(3) * 2)
    assert_close(x.grad, 1 - x.tanh() ** 2)


def test_a_compiled_program_is_timed_launch_by_launch():
    x, w = draw(8, 16, device="cpu"), draw(16, 16, device="cpu")
    function = lamina.compile(lambda: chain(x @ w).sum(0))
    expected = function()
    with lamina.profile() as prof:
        results = [function(), function()]
    assert all(lamina.equal(result, expected) for result in results)
    ((name, count),) = calls(prof).items()
    assert name.startswith("program(")
    assert count == 2
    assert prof.compile_seconds == 0
    assert calls(prof, "primitive")["contract"] >= 2
    assert any("mul exp add" in name and "float64[8,16]" in name for name in calls(prof, "kernel"))
    assert sum(total.seconds for total in prof.totals("kernel")) < prof.run_seconds < prof.wall_seconds


def test_weights_that_are_packed_in_a_profile_serve_later_runs():
    layer, x = lamina.nn.Linear(32, 64), lamina.randn(8, 32)
    with lamina.no_grad():
        with lamina.profile() as prof:
            first = lamina.compile(layer)(x)
        assert_close(first, layer(x))
        assert lamina.equal(lamina.compile(layer)(x), first)
    assert "contract" in calls(prof, "primitive")


def test_compilation_is_counted_apart(monkeypatch):
    backend = type(lamina.device("reference").backend)
    original = backend.compile
    monkeypatch.setattr(backend, "compile", lambda *args: time.sleep(0.1) or original(*args))
    x = draw(7, 13, 3)
    with lamina.profile() as prof, prof.span("all"):
        x.cos()
        lamina.compile(chain)(x)
    assert len(prof.totals("compile")) == 2
    assert prof.compile_seconds >= 0.2
    assert prof.run_seconds <= prof.totals("span")[0].seconds <= prof.wall_seconds - prof.compile_seconds
    assert of_kind(prof, "span")[0].duration >= 0.2


def test_a_profile_inside_a_compiled_function_sees_only_its_own_block():
    @lamina.compile
    def function(x):
        y = x.sin()
        with lamina.profile() as prof:
            y = y.cos().exp()
        return y.tanh(), prof

    x = draw(5)
    y, prof = function(x)
    assert_close(y, x.sin().cos().exp().tanh())
    assert calls(prof) == {"program(cos, exp)": 1}
    assert calls(prof, "primitive") == {"cos": 1, "exp": 1}


def test_ops_that_a_compiled_function_runs_one_by_one_are_timed():
    x, array = draw(3), np.ones(3)
    shared = lamina.from_numpy(array)
    with lamina.profile() as prof:
        lamina.compile(chain, without="functionalize")(x)
        with lamina.fusion():
            shared.sub_(1)
    assert calls(prof) == {"mul": 1, "exp": 1, "add": 1, "sub": 1}


def test_the_runs_that_verify_makes_are_not_counted():
    x = draw(3)
    with lamina.profile() as prof:
        lamina.compile(chain, verify=True)(x)
    assert calls(prof) == {"program(mul, exp, add)": 1}
    assert calls(prof, "primitive")["exp"] == 1


@pytest.mark.parametrize("wrap", [lambda f: f, lamina.compile], ids=["eager", "compiled"])
def test_a_failing_kernel_raises_its_usual_error(device, wrap):
    x, index = draw(3, device=device), lamina.tensor([5], device=device)
    with pytest.raises(IndexError, match="5"), lamina.profile():
        wrap(lambda: x[index])()
    assert (state.executor, state.profiler) == (None, None)


def test_complex_numbers_reach_kernels():
    x = draw(3, dtype=lamina.complex64, device="cpu")
    with lamina.profile():
        y = x * 2j
    assert_close(y, x.numpy() * 2j)


def test_spans_nest_and_decorate():
    @lamina.span("countdown")
    def countdown(n):
        """Counts."""
        return countdown(n - 1) if n else x.exp()

    x, again = draw(3), lamina.span("again")
    with again:
        countdown(1)
    with lamina.profile() as prof, prof.span("outer"), again, again:
        countdown(2)
    assert countdown.__doc__ == "Counts."
    assert calls(prof, "span") == {"outer": 1, "again": 2, "countdown": 3}
    spans = of_kind(prof, "span")
    assert all(map(encloses, spans, [*spans[1:], *of_kind(prof, "op")]))


def test_a_span_does_not_split_a_program():
    x = draw(3)
    with lamina.profile() as prof, lamina.fusion():
        with lamina.span("first"):
            y = x.sin()
        y = y.cos()
    assert calls(prof) == {"program(sin, cos)": 1}


def test_an_outer_profile_sees_what_an_inner_one_does():
    x = draw(3)
    with lamina.profile() as outer:
        x.sin()
        with lamina.profile() as inner:
            x.cos()
        x.sin()
    assert (calls(outer), calls(inner)) == ({"sin": 2, "cos": 1}, {"cos": 1})


def test_other_threads_are_left_alone():
    thread = threading.Thread(target=draw(3).sin)
    with lamina.profile() as prof:
        thread.start()
        thread.join()
    assert prof.events == []
    assert "0.00 us running" in str(prof)


def test_totals_count_the_events_that_are_dropped():
    x = draw(3)
    with lamina.profile(max_events=10) as prof:
        for _ in range(50):
            x.sin()
    assert len(prof.events) == 10
    assert prof.dropped_events >= 90
    assert calls(prof) == calls(prof, "primitive") == {"sin": 50}


def test_a_table_sums_the_rows_past_its_limit():
    x = draw(3)
    with lamina.profile() as prof:
        chain(x)
    heading, first, rest = prof.table(limit=1).splitlines()
    assert heading.split() == ["total", "share", "calls", "mean", "fastest", "op"]
    assert first.endswith(max(prof.totals(), key=lambda total: total.seconds).name)
    assert rest.endswith("(2 more)")
    assert len(prof.table("kernel", limit=None).splitlines()) == 4
    assert prof.table("kernel") in str(prof)


def test_chrome_trace(tmp_path):
    x = draw(3)
    with lamina.profile() as prof, prof.span('a "name"'):
        x.sin()
    prof.export_chrome_trace(tmp_path / "trace.json")
    entries = {entry["cat"]: entry for entry in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}
    assert (entries["span"]["name"], entries["op"]["name"], entries["op"]["ph"]) == ('a "name"', "sin", "X")
    assert entries["kernel"]["args"] == {"primitive": "sin", "threads": 1}
    assert entries["op"]["dur"] == pytest.approx(prof.run_seconds * 1e6)


def test_bad_input():
    with lamina.profile() as prof:
        pass
    with pytest.raises(ValueError, match="cannot group by 'layer'"):
        prof.table("layer")
    with pytest.raises(ValueError, match="negative"):
        prof.table(limit=-1)
    with pytest.raises(RuntimeError, match="only once"), prof:
        pass
    with pytest.raises(ValueError, match="max_events"):
        lamina.profile(max_events=-1)
    with pytest.raises(TypeError, match="expected a name"):
        lamina.span(chain)
