"""What packages extend PyTorch with: `__torch_function__`, operators, collation and private bases. See `aliased.py`."""

import json
import pickle
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F


def test_functions_ask_a_subclass():
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    x = torch.tensor([1.0, -2.0]).as_subclass(Watched)
    results = torch.add(torch.ones(2), x), F.relu(x), torch.cat([x, x]), torch.linalg.norm(x)
    assert seen == [torch.add, F.relu, torch.cat, torch.linalg.norm]
    assert {type(result) for result in results} == {Watched}
    assert results[0].tolist() == [2, -1]
    assert pickle.loads(pickle.dumps(F.relu)) is F.relu


def test_functions_are_laminas_own_until_a_file_defines_the_protocol(tmp_path):
    (tmp_path / "scaled.py").write_text("""
import torch
HANDLED = {torch.mean: lambda x: 7}
class Scaled:
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return HANDLED[func](*args) if func in HANDLED else NotImplemented
""")
    script = """
import lamina, torch
assert torch.mean is lamina.mean
from scaled import Scaled
print(torch.mean(Scaled()))
torch.sum(Scaled())
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "7\n", done.stderr
    assert "TypeError: sum: no __torch_function__ of ['Scaled']" in done.stderr


def test_a_custom_op_has_the_derivative_that_it_is_given():
    @torch.library.custom_op("tests::weighted", mutates_args=())
    def weighted(parts: list[torch.Tensor], scale: float = 2.0, *, shift: float = 0.0) -> torch.Tensor:
        return torch.from_numpy(scale * sum(x.detach().numpy() for x in parts) + shift)

    def setup_context(ctx, inputs, keyword_only_inputs, output):
        ctx.scale = inputs[1]

    x, y = torch.ones(2, requires_grad=True), torch.ones(2)
    with pytest.raises(RuntimeError, match="register_autograd"):
        weighted([x, y]).sum().backward()
    weighted.register_autograd(lambda ctx, g: ([ctx.scale * g, None], None), setup_context=setup_context)
    weighted.register_fake(lambda parts, *args, **kwargs: torch.empty_like(parts[0]))
    result = torch.ops.tests.weighted.default([x, y], 3.0, shift=1.0)
    result.sum().backward()
    assert (result.tolist(), x.grad.tolist()) == ([7, 7], [3, 3])
    assert weighted([y.to("meta")]).is_meta
    weighted.register_vmap(lambda info, dims, parts, scale, shift: (weighted(parts, scale), 0))
    assert torch.vmap(lambda row: weighted([row]))(torch.eye(2)).tolist() == [[2, 0], [0, 2]]


def test_a_library_of_operators():
    library = torch.library.Library("tests", "FRAGMENT")
    library.define("cube(Tensor x) -> Tensor")
    assert not hasattr(torch.ops.tests, "cube")
    library.impl("cube", lambda x: x**3, "CompositeImplicitAutograd")
    assert torch.func.grad(torch.ops.tests.cube)(torch.tensor(2.0)).item() == 12
    assert torch.ops.aten.slice(torch.arange(5), -1, 0, -1, 2).tolist() == [0, 2]
    assert torch.ops.aten.add.Tensor(torch.ones(1), 2).item() == 3
    with pytest.raises(NotImplementedError, match="Lamina lacks"):
        torch.library.Library("aten", "IMPL").impl("add", print, "CPU")


def test_a_profile_records_the_steps_of_its_schedule(tmp_path):
    counts = []

    def count(profile):
        counts.append({row.key: row.count for row in profile.key_averages()}["stretch"])

    schedule = torch.profiler.schedule(wait=1, warmup=1, active=3, repeat=2)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=count, record_shapes=True) as profile:
        for _ in range(12):
            with torch.profiler.record_function("stretch"):
                torch.ones(2).exp()
            profile.step()
    assert counts == [3, 3]
    assert "exp" in profile.key_averages().table(sort_by="self_cpu_time_total", row_limit=10)
    profile.export_chrome_trace(tmp_path / "trace.json")
    assert "exp" in {event["name"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]}


def test_collation_takes_new_types(monkeypatch):
    from torch.utils.data._utils.collate import default_collate_fn_map

    monkeypatch.setitem(default_collate_fn_map, set, lambda batch, collate_fn_map: set().union(*batch))
    assert torch.utils.data.default_collate([{"tags": {1}}, {"tags": {2}}]) == {"tags": {1, 2}}


def test_private_names():
    from torch._jit_internal import Final  # noqa: F401
    from torch.nn import _reduction
    from torch.nn.common_types import _size_2_t  # noqa: F401
    from torch.nn.modules.batchnorm import _BatchNorm
    from torch.nn.modules.conv import _ConvNd, _pair
    from torch.nn.modules.loss import _Loss
    from torch.nn.modules.utils import consume_prefix_in_state_dict_if_present

    assert all(map(issubclass, [torch.nn.BatchNorm2d, torch.nn.Conv1d, torch.nn.L1Loss], [_BatchNorm, _ConvNd, _Loss]))
    assert (_pair(3), _reduction.legacy_get_string(False, None), torch._VF.lstm) == ((3, 3), "sum", torch.lstm)
    assert torch._C._nn._parse_to("cpu", torch.half, True) == (torch.device("cpu"), torch.half, True, None)
    consume_prefix_in_state_dict_if_present(state := {"module.w": 1, "b": 2}, "module.")
    assert state == {"w": 1, "b": 2}
    assert torch.norm_except_dim(torch.tensor([[3.0, 4.0]])).tolist() == [[5]]
    assert torch.jit.isinstance({"a": [1]}, dict[str, list[int] | None])
    assert not torch.jit.isinstance([1, "a"], list[int])


def test_a_dtype_that_is_lacking_has_limits_and_no_tensors():
    assert (torch.finfo(torch.float8_e4m3fn).max, torch.iinfo(torch.uint16).max) == (448, 65535)
    assert (torch.finfo(torch.half).max, torch.iinfo(torch.int8).min) == (65504, -128)
    with pytest.raises(TypeError, match="which Lamina lacks"):
        torch.zeros(1, dtype=torch.uint16)


def test_what_a_package_makes_at_import_fails_when_used(tmp_path, monkeypatch):
    (tmp_path / "styles.py").write_text("from torch.distributed.tensor import Shard\nDEFAULT = Shard(0) or None")
    monkeypatch.syspath_prepend(tmp_path)
    import styles

    for use in (styles.DEFAULT.is_shard, styles.Shard):
        with pytest.raises(NotImplementedError, match=r"Lamina lacks torch\.distributed\.tensor\.Shard"):
            use()


def test_optimizers_as_functions():
    from torch.optim._functional import sgd
    from torch.optim.adamw import adamw

    x, one, buffers = torch.ones(1), torch.ones(1), [None]
    for _ in range(2):
        sgd([x], [one], buffers, lr=0.25, momentum=0.5)
    assert (x.item(), buffers[0].item()) == (0.375, 1.5)
    mean, square, step = torch.zeros(1), torch.zeros(1), torch.tensor(0.0)
    adamw([x], [one], [mean], [square], [], [step], beta1=0.5, beta2=0.75, lr=0.5, weight_decay=1.0, eps=0.0)
    assert [each.item() for each in (x, mean, square, step)] == [-0.3125, 0.5, 0.25, 1]


def test_older_spellings():
    x = torch.ones(1, requires_grad=True)
    x._grad = torch.tensor([3.0])
    torch.testing.assert_allclose(x.grad, [3])
    assert torch.jit.wait(torch.jit.fork(torch.neg, x)).item() == -1
    assert torch.cuda._initialized is False
    assert torch.backends.mps.is_macos_or_newer(14, 0) is False


def test_the_line_search_of_lbfgs():
    from torch.optim.lbfgs import _strong_wolfe

    def parabola(x, t, d):
        return ((x + t * d) ** 2).sum(), 2 * (x + t * d)

    x = torch.tensor([1.0])
    loss, grad, t, calls = _strong_wolfe(parabola, x, 4.0, -x, 1.0, 2 * x, -2.0, c2=0.1)
    assert (loss, grad.item(), t, calls) == pytest.approx((0, 0, 1, 2))


def test_a_modules_dicts_can_be_rebuilt_by_their_type():
    norm = torch.nn.BatchNorm1d(1)
    vars(norm)["_buffers"] = type(norm._buffers)(dict(norm._buffers))
    assert norm.double().running_var.dtype is torch.float64
