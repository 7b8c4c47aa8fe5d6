"""What packages rely on when they subclass, replace and convert layers."""

from support import assert_close, draw

import lamina
from lamina import nn
from lamina.nn.layers.convolution import _ConvNd
from lamina.nn.layers.normalization import _BatchNorm
from lamina.nn.layers.parts import _pair

OPTIONS = {"device": "reference", "dtype": lamina.float64}


def test_a_convolution_runs_with_other_parameters():
    layer, image = nn.Conv2d(2, 3, (2, 3), padding="same", padding_mode="circular", **OPTIONS), draw(2, 4, 4)
    assert layer._reversed_padding_repeated_twice == [1, 1, 0, 1]
    assert_close(layer._conv_forward(image, -layer.weight, -layer.bias), -layer(image))


def test_the_base_of_convolutions_makes_the_parameters():
    layer = _ConvNd(4, 6, _pair(3), _pair(1), _pair(0), _pair(1), True, _pair(0), 2, False, "zeros", **OPTIONS)
    assert {key: x.shape for key, x in layer.state_dict().items()} == {"weight": (4, 3, 3, 3)}


def test_a_batch_norm_of_any_rank():
    class AnyRank(_BatchNorm):
        def _check_input_dim(self, input):
            pass

    assert_close(AnyRank(2, eps=0, **OPTIONS)(draw(3, 2, 1, 1, 1, 2)).square().mean(), 1.0)


def test_converted_batch_norms_keep_their_tensors_and_mode():
    model = nn.Sequential(nn.Sequential(nn.BatchNorm1d(2, bias=False, **OPTIONS)), nn.ReLU())
    model(draw(5, 2))
    weight, before = model[0][0].weight, model.eval()(draw(3, 2))
    norm = nn.SyncBatchNorm.convert_sync_batchnorm(model)[0][0]
    assert type(norm) is nn.SyncBatchNorm and norm.weight is weight and norm.bias is None and not norm.training
    assert_close(model(draw(3, 2)), before)


def test_the_adaptive_softmax_is_one_distribution():
    layer, x = nn.AdaptiveLogSoftmaxWithLoss(8, 9, [2, 5], 2.0, **OPTIONS), 5 * draw(9, 8)
    scores = layer.log_prob(x)
    assert_close(scores.logsumexp(1), [0.0] * 9, scale=1)
    assert_close(layer(x, lamina.arange(9, device="reference")).output, scores.diagonal())
    assert layer.predict(x).tolist() == scores.argmax(1).tolist()


def test_a_choice_of_attention_kernel_changes_nothing():
    x = draw(1, 1, 2, 2)
    with nn.attention.sdpa_kernel([nn.attention.SDPBackend.MATH]):
        chosen = nn.functional.scaled_dot_product_attention(x, x, x)
    assert_close(chosen, (x @ x.mT / 2**0.5).softmax(-1) @ x)
