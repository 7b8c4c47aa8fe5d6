"""What published packages count on, under the alias."""

import argparse
import io
import pickle
import warnings

import pytest
import torch

import lamina


def test_a_warning_that_lamina_lacks_can_be_given_and_filtered():
    for kind in (
        torch.jit.TracerWarning,
        torch.serialization.SourceChangeWarning,
        torch.onnx.errors.OnnxExporterWarning,
    ):
        with warnings.catch_warnings(action="error"):
            warnings.filterwarnings("ignore", category=kind)
            warnings.warn("unheard", kind, stacklevel=1)
            with pytest.raises(UserWarning):
                warnings.warn("heard", stacklevel=1)


def test_an_exception_that_lamina_lacks_can_be_caught_and_lets_others_pass():
    from torch._dynamo.exc import BackendCompilerFailed
    from torch.distributed.distributed_c10d import DistStoreError

    kinds = BackendCompilerFailed, torch.cuda.CudaError, torch.jit.Error, torch.fx.proxy.TraceError, DistStoreError
    for kind in kinds:
        with pytest.raises(KeyError):
            try:
                raise kind("raised by a package")
            except kinds as error:
                raise KeyError from error
    assert DistStoreError is torch.distributed.DistStoreError


def test_a_download_runs_no_code_unless_told_to(tmp_path):
    torch.save(argparse.Namespace(rate=2), path := tmp_path / "options.pth")
    for load in (torch.hub.load_state_dict_from_url, torch.utils.model_zoo.load_url):
        with pytest.raises(pickle.UnpicklingError, match="weights_only=False"):
            load(path.as_uri(), tmp_path / "hub", progress=False)
        assert load(path.as_uri(), tmp_path / "hub", weights_only=False).rate == 2


def test_a_compiled_module_is_unwrapped_as_diffusers_and_accelerate_do():
    compiled = torch.compile(module := torch.nn.Linear(2, 2))
    assert isinstance(compiled, torch._dynamo.eval_frame.OptimizedModule)
    assert not isinstance(module, torch._dynamo.OptimizedModule)
    compiled._orig_mod = compiled._orig_mod
    assert compiled._orig_mod is module and list(module.state_dict()) == ["weight", "bias"]


def test_a_checkpoint_of_objects_comes_back():
    optimizer = torch.optim.Adam([torch.ones(1)], 0.25)
    generator, schedule = torch.Generator().manual_seed(5), torch.optim.lr_scheduler.StepLR(optimizer, 2)
    torch.save([torch.__version__, schedule, generator, torch.relu, torch.ones(2, device="meta")], file := io.BytesIO())
    file.seek(0)
    version, schedule, generator, function, empty = torch.load(file, weights_only=False)
    assert (type(version), schedule.get_last_lr(), generator.initial_seed()) == (type(torch.__version__), [0.25], 5)
    assert function is lamina.relu and empty.is_meta
