"""Whole models, held against the CPU."""

import copy

import numpy as np
import pytest
from compiler.test_layers import check_non_finite
from models.checkpoints import cached_logits, some_ids, tiny_model, write_gguf
from support import assert_close
from typer.testing import CliRunner

import lamina
from lamina import nn
from lamina.cli.app import app
from lamina.compiler.passes import convolutions
from lamina.demo.gpt import GPT
from lamina.nn import functional as F


def perceptron():
    model = nn.Sequential(nn.Linear(37, 70), nn.GELU(), nn.Dropout(0.2), nn.Linear(70, 11))
    return model, lamina.randn(45, 37), lamina.randint(11, (45,))


def convolutional():
    stem = nn.Conv2d(3, 12, 3, padding=1), nn.BatchNorm2d(12), nn.ReLU(), nn.MaxPool2d(2)
    grouped = nn.Conv2d(12, 16, 3, stride=2, padding=1, groups=2), nn.BatchNorm2d(16), nn.ReLU()
    model = nn.Sequential(*stem, *grouped, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 7))
    return model, lamina.randn(5, 3, 14, 11), lamina.randint(7, (5,))


def transformer():
    model = GPT(53, 37, width=39, layers=2, heads=3)
    for parameter in model.blocks.parameters():
        nn.init.normal_(parameter, std=0.2)
    return model, lamina.randint(53, (3, 37)), lamina.randint(53, (3, 37))


def losses(model, x, y, device, compiles):
    model, x, y = copy.deepcopy(model).to(device), x.to(device), y.to(device)
    optimizer = lamina.optim.AdamW(model.parameters(), lr=3e-3)

    def step():
        loss = F.cross_entropy(model(x).flatten(0, -2), y.flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    lamina.manual_seed(1)
    run = lamina.compile(step) if compiles else step
    return [run().item() for _ in range(8)]


@pytest.mark.parametrize("make", [perceptron, convolutional, transformer])
def test_training_follows_the_cpu(device, make):
    problem = make()
    expected = losses(*problem, "cpu", compiles=False)
    assert expected[-1] < expected[0] - 0.05
    for compiles in (False, True):
        np.testing.assert_allclose(losses(*problem, device, compiles), expected, atol=2e-3, rtol=0)


def test_winograds_convolution(device):
    layer = nn.Sequential(nn.Conv2d(48, 48, 3, padding=1), nn.ReLU()).requires_grad_(False)
    x = lamina.randn(2, 48, 24, 24)
    expected, moved = layer(x), (layer.to(device), x.to(device))
    assert "winograd_transform" in str(lamina.explain(*moved))
    assert_close(lamina.compile(moved[0])(moved[1]), expected, 1e-4)


@pytest.mark.parametrize(("where", "value"), [(0, np.inf), (0, np.nan), (1, -np.inf), (2, np.inf)])
def test_winograds_convolution_of_what_is_not_finite(device, where, value, monkeypatch):
    monkeypatch.setattr(convolutions._Shape, "cost", lambda self, choice: choice != 4)
    check_non_finite(device, where, value)


def test_a_quantized_model_reads_and_decodes(device, tmp_path):
    write_gguf(tmp_path / "model.gguf", tiny_model(), "Q8_0")
    ours, expected = (lamina.models.load(tmp_path / "model.gguf", device=each) for each in (device, "reference"))
    logits = [cached_logits(model, some_ids(), (10, 1, 1)) for model in (ours, expected)]
    assert np.corrcoef([x.ravel() for x in logits])[0, 1] > 0.9995
    tokens = [model.generate(some_ids(), max_new_tokens=4, temperature=0) for model in (ours, expected)]
    assert tokens[0] == tokens[1]


def test_info_describes_the_device(device):
    lines = CliRunner().invoke(app, ["info"]).output.splitlines()
    assert f"{device:<10} {lamina.device(device).accelerator.description}" in lines
