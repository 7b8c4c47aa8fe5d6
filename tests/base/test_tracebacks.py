import traceback

import pytest

import lamina
from lamina import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.ReLU(), nn.Conv2d(3, 4, 3))

    def forward(self, x):
        return self.layers(x)


@lamina.fused
def halves(x):
    return x + x[:2]


def frames_of(function, *args):
    with pytest.raises(RuntimeError) as caught:
        function(*args)
    return [frame.name for frame in traceback.extract_tb(caught.tb)], caught.value


@pytest.mark.parametrize("shape", [(1, 5, 8, 8), (1, 3, 2, 2), (8, 8)])
@pytest.mark.parametrize("wrap", [lambda model: model, lamina.compile])
def test_a_mistake_of_shapes_ends_in_the_users_line_and_names_the_layer(shape, wrap):
    names, error = frames_of(wrap(Net()), lamina.ones(shape))
    assert names[-1] == "forward" and names.count("forward") == 1
    assert error.__notes__ == ["in Conv2d(3, 4, kernel_size=(3, 3), stride=(1, 1))"]


def test_the_message_has_both_numbers_of_channels():
    assert "expected an input of 3 channels, but it has 5" in str(frames_of(Net(), lamina.ones(1, 5, 8, 8))[1])


def test_a_function_ends_in_the_users_line_too():
    assert frames_of(lamina.cat, [lamina.ones(2, 3), lamina.ones(2, 4)])[0] == ["frames_of"]
    assert "halves" in frames_of(halves, lamina.ones(3))[0][-2:]


def test_all_frames_are_there_on_request(monkeypatch):
    monkeypatch.setenv("LAMINA_FULL_TRACEBACKS", "1")
    assert "dispatch" in frames_of(Net(), lamina.ones(1, 5, 8, 8))[0]


def test_other_errors_keep_their_frames():
    with pytest.raises(AttributeError) as caught:
        nn.Conv2d(3, 4, 3)(None)
    assert "_conv_forward" in [frame.name for frame in traceback.extract_tb(caught.tb)]
