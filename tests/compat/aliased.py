"""Checks that need `torch` to be Lamina. `test_run.py` runs them all in one process, under `lamina run -m pytest`."""

import hashlib
import importlib.metadata
import importlib.util
import inspect
import subprocess
import sys
from collections import OrderedDict, namedtuple
from importlib.machinery import EXTENSION_SUFFIXES

import pytest
import torch
import torch.backends.cudnn as cudnn
import torch.nn.functional as F
from torch.fx import Proxy, symbolic_trace
from torch.utils import _pytree as pytree

import lamina
from lamina.compat import catalog


def test_objects_are_laminas():
    from torch.nn.modules.rnn import LSTM
    from torch.optim.adamw import AdamW

    assert (torch.Tensor, F.relu) == (lamina.Tensor, lamina.nn.functional.relu)
    assert (LSTM, AdamW) == (lamina.nn.LSTM, lamina.optim.AdamW)
    assert vars(torch.nn)["Linear"] is lamina.nn.Linear
    assert "fused" in inspect.signature(AdamW).parameters


def test_the_version_is_pytorchs_wherever_it_is_asked():
    assert str(torch.__version__) == importlib.metadata.version("torch") == catalog.PYTORCH_VERSION
    assert "2.9" < torch.__version__ < (2, 14)
    assert lamina.__version__ != str(torch.__version__)
    assert importlib.util.find_spec("torch.onnx.symbolic_helper")
    assert importlib.util.find_spec("torch.no_such_module") is None


def test_dtypes_and_sizes_print_as_pytorchs():
    assert f"{torch.float32} {torch.zeros(2).shape}" == "torch.float32 torch.Size([2])"


def test_every_path_imports():
    waiting, seen = ["torch"], 0
    while waiting:
        path = waiting.pop()
        if "tensorboard" not in path:
            seen += importlib.import_module(path).__name__ == path
            waiting += [f"{path}.{name}" for name in catalog.submodules(path)]
    assert seen > 1000
    assert callable(torch.autograd.gradcheck), "importing a module must not hide the function of its name"


def test_what_is_lacking_can_be_named_and_fails_when_used():
    class Tracer(torch.fx.Tracer):
        pass

    @torch.library.triton_op("space::name", mutates_args=())
    def custom(x: torch.Tensor | Proxy):
        return x

    assert not isinstance(torch.ones(1), Proxy)
    for use in (Tracer, symbolic_trace, custom, torch.sparse_coo_tensor, torch.onnx.export, torch.nn.quantized.Linear):
        with pytest.raises(NotImplementedError, match="Lamina lacks torch"):
            use()
    with pytest.raises(AttributeError, match=r"Lamina lacks Tensor\.to_sparse"):
        torch.ones(1).to_sparse()
    with pytest.raises(AttributeError, match="no attribute 'zeroes'"):
        torch.zeroes(2)


def test_probes_hear_the_truth():
    assert hasattr(F, "scaled_dot_product_attention")
    assert not any(
        [hasattr(torch, "sparse_coo_tensor"), hasattr(torch.fx, "Proxy"), hasattr(torch.Tensor, "to_sparse")]
    )
    assert not torch.xpu.is_available()
    heard = []
    try:
        from torch.nn.attention.flex_attention import flex_attention  # noqa: F401
    except ImportError:
        heard.append("import")
    try:
        torch.sparse_coo_tensor  # noqa: B018
    except (KeyError, AttributeError):
        heard.append("attribute")
    assert heard == ["import", "attribute"]


def test_hints_change_nothing():
    cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = torch._dynamo.config.suppress_errors = True
    model = torch.nn.Linear(2, 2)
    assert torch.jit.script(model) is torch.jit.trace(model, torch.ones(2)) is torch.compiler.disable(model) is model
    assert not (torch.jit.is_scripting() or torch.compiler.is_compiling() or cudnn.is_available())


def test_a_compiled_extension_is_never_loaded(tmp_path, monkeypatch):
    library = tmp_path / f"fast_ops{EXTENSION_SUFFIXES[0]}"
    library.write_bytes(b"\x7fELF, which needs libc10.so")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="compiled PyTorch extension"):
        importlib.import_module("fast_ops")
    torch.ops.load_library(library)
    torch.library.Library("fast", "IMPL", "Meta").impl(getattr(torch.ops.fast, "nms").default, print)  # noqa: B009
    with pytest.raises(NotImplementedError, match=r"torch\.ops\.fast\.nms: .*compiled PyTorch extension"):
        torch.ops.fast.nms(torch.ones(1))


def test_a_child_has_the_alias():
    child = subprocess.run([sys.executable, "-c", "import torch; print(torch.Tensor.__module__)"], capture_output=True)
    assert child.stdout.startswith(b"lamina")


def test_trees():
    Pair = namedtuple("Pair", "a b")
    tree = {"x": [1, Pair(2, None)], "y": OrderedDict(z=(3,))}
    leaves, spec = pytree.tree_flatten(tree)
    assert leaves == [1, 2, None, 3]
    assert pytree.tree_unflatten(leaves, spec) == tree
    assert pytree.tree_map_only(int, lambda x: -x, tree) == {"x": [-1, Pair(-2, None)], "y": {"z": (-3,)}}
    assert pytree.tree_map(max, {"a": 1, "b": 5}, {"b": 2, "a": 3}) == {"a": 3, "b": 5}
    with pytest.raises(ValueError, match="expected a tree like"):
        pytree.tree_map(max, [1], [1, 2])


def test_weights_are_downloaded_once_and_checked(tmp_path):
    torch.save({"w": torch.tensor([1.0])}, draft := tmp_path / "draft")
    good = draft.rename(tmp_path / f"w-{hashlib.sha256(draft.read_bytes()).hexdigest()[:8]}.pth")
    bad = tmp_path / "w-00000000.pth"
    bad.write_bytes(good.read_bytes())
    torch.hub.set_dir(tmp_path / "hub")
    for _ in range(2):
        assert torch.hub.load_state_dict_from_url(good.as_uri(), check_hash=True, progress=False)["w"].item() == 1
        good.unlink(missing_ok=True)
    with pytest.raises(RuntimeError, match="does not start with 00000000"):
        torch.hub.load_state_dict_from_url(bad.as_uri(), check_hash=True, progress=False)
    assert [path.name for path in (tmp_path / "hub" / "checkpoints").iterdir()] == [good.name]


def test_spawn_reports_a_process_that_failed():
    torch.multiprocessing.spawn(sys.exit, nprocs=1)
    with pytest.raises(torch.multiprocessing.ProcessExitedException, match="process 1 ended with status 1"):
        torch.multiprocessing.spawn(sys.exit, nprocs=2)
