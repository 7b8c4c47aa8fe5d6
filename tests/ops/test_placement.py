import pickle
import threading

import pytest
from support import assert_close, draw

import lamina
from lamina import nn


def test_memory_formats_change_strides_and_not_values():
    x = draw(2, 3, 4, 5).requires_grad_()
    last = lamina.channels_last
    for y in (x.contiguous(memory_format=last), x.to(memory_format=last), x.clone(memory_format=last)):
        assert y.stride() == (60, 1, 15, 3)
        assert y.is_contiguous(memory_format=last) and not y.is_contiguous()
        assert y.contiguous(memory_format=last) is y
        assert y.clone(memory_format=lamina.preserve_format).stride() == y.stride()
        assert y.clone(memory_format=lamina.contiguous_format).stride() == x.stride()
        assert_close(y, x)
        assert_close(lamina.autograd.grad((y * y).sum(), x)[0], 2 * x)
    assert not draw(2, 3).is_contiguous(memory_format=last)
    with pytest.raises(RuntimeError, match="rank 4"):
        draw(2, 3).contiguous(memory_format=last)


def test_creation_takes_the_keywords():
    x = lamina.ones(2, 3, 1, 2, device="reference", layout=lamina.strided, pin_memory=True)
    y = lamina.ones_like(x, memory_format=lamina.channels_last, requires_grad=True)
    assert y.is_leaf and y.requires_grad and y.dim_order()[-1] == 1
    assert_close(y, x)
    with pytest.raises(NotImplementedError, match="Lamina lacks sparse"):
        lamina.zeros(2, layout=lamina.sparse_coo)
    assert pickle.loads(pickle.dumps((x.layout, lamina.channels_last))) == (lamina.strided, lamina.channels_last)


def test_a_module_takes_a_memory_format():
    conv, x = nn.Conv2d(3, 4, 2, device="reference").double(), draw(1, 3, 4, 4)
    expected = conv(x)
    assert conv.to(memory_format=lamina.channels_last).weight.stride() == (12, 1, 6, 3)
    assert_close(conv(x), expected)


def test_the_default_device_belongs_to_a_block_and_a_thread():
    elsewhere = []
    with lamina.device("meta"):
        assert nn.Linear(2, 3).weight.is_meta and lamina.tensor([1]).is_meta
        assert lamina.get_rng_state().is_cpu and lamina.from_numpy(draw(2).numpy()).is_cpu
        thread = threading.Thread(target=lambda: elsewhere.append(lamina.get_default_device()))
        thread.start()
        thread.join()
    assert elsewhere == [lamina.device("cpu")] == [lamina.get_default_device()]
    lamina.set_default_device("reference")
    try:
        assert lamina.arange(3).device.type == "reference"
    finally:
        lamina.set_default_device(None)
    assert lamina.empty(1).is_cpu


def test_inference_mode():
    x = draw(2).requires_grad_()
    with lamina.inference_mode():
        assert lamina.is_inference_mode_enabled() and not (x * 2).requires_grad
        with lamina.inference_mode(False):
            assert not lamina.is_inference_mode_enabled() and (x * 2).requires_grad
    for decorate in (lamina.inference_mode, lamina.inference_mode()):
        assert decorate(lambda: (lamina.is_inference_mode_enabled(), lamina.is_grad_enabled()))() == (True, False)
    assert lamina.is_grad_enabled() and not lamina.is_inference_mode_enabled()


def test_absent_devices_tell_the_truth():
    state = lamina.get_rng_state().tolist()
    assert lamina.cpu.is_available()
    if not lamina.mps.is_available():
        lamina.mps.manual_seed(5)
    if not lamina.cuda.is_available():
        lamina.cuda.manual_seed_all(5)
        lamina.cuda.empty_cache()
        assert lamina.cuda.device_count() == lamina.cuda.max_memory_allocated() == 0
        for use in (draw(1).cuda, lamina.cuda.synchronize, lamina.cuda.get_device_name):
            with pytest.raises(RuntimeError, match="cuda"):
                use()
    assert lamina.get_rng_state().tolist() == state
    assert lamina.accelerator.is_available() == (lamina.accelerator.current_accelerator() is not None)
