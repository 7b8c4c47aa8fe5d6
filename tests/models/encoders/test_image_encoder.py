import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support import draw

import lamina
from lamina.models import ModelError, ResNet, ViT, load
from lamina.models.architectures.resnet import ResNetConfig
from lamina.models.architectures.vit import ViTConfig
from lamina.models.encoders.image_processing import Preprocessing, open_image

LABELS = ("cat", "dog", "eel")
RESNET = ResNetConfig(embedding_size=4, hidden_sizes=(8, 16), depths=(2, 1), labels=LABELS)
VIT = ViTConfig(
    hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, image_size=16, patch_size=8
)
MODELS = {
    "bottleneck": (ResNet, RESNET),
    "basic": (ResNet, replace(RESNET, layer_type="basic", labels=())),
    "vit": (ViT, replace(VIT, labels=LABELS)),
    "bare vit": (ViT, replace(VIT, qkv_bias=False)),
}


def noise(height, width):
    return Image.fromarray(np.random.default_rng([height, width]).integers(0, 256, (height, width, 3), np.uint8))


def opened(folder, name, **changes):
    family, config = MODELS[name]
    family(config, device="reference").save(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 16}')
    (folder / "config.json").write_text(json.dumps(config.to_json() | changes))
    return load(folder, device="reference")


@pytest.mark.parametrize("name", MODELS)
def test_a_model_trains_and_round_trips(tmp_path, name):
    model, pixels = opened(tmp_path / "a", name).train(), draw(2, 3, 16, 16, dtype=lamina.float32)
    before = model.eval()(pixels)
    model.train()(pixels).square().mean().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    lamina.optim.SGD(model.parameters(), lr=0.1).step()
    model.eval().save(tmp_path / "b")
    again = load(tmp_path / "b", device="reference")
    assert (again.config, again.preprocessing) == (MODELS[name][1], model.preprocessing)
    assert lamina.equal(again(pixels), model(pixels))
    assert not lamina.equal(again(pixels), before)


@pytest.mark.parametrize("name", ["bottleneck", "vit"])
def test_classify_takes_paths_and_images(tmp_path, name):
    model, images = opened(tmp_path, name), [noise(20 + index, 30) for index in range(9)]
    images[8].save(tmp_path / "last.png")
    expected = [dict(zip(LABELS, row)) for row in model(model.preprocess(images)).softmax(1).tolist()]
    rankings = model.train().classify([*images[:8], tmp_path / "last.png"])
    assert [dict(ranking) for ranking in rankings] == [pytest.approx(row) for row in expected]
    assert [label for label, _ in model.classify(str(tmp_path / "last.png"), top_k=1)] == [
        max(expected[8], key=expected[8].get)
    ]
    assert model.training
    assert model.classify([]) == []


def test_a_new_classifier_is_saved_with_its_labels(tmp_path):
    model = opened(tmp_path / "a", "bottleneck")
    model.classifier = lamina.nn.Linear(16, 2, device="reference")
    with pytest.raises(ModelError, match="2 outputs, but the config has 3 labels"):
        model.classify(noise(9, 9))
    model.config = replace(model.config, labels=("ant", "bee"))
    model.save(tmp_path / "b")
    assert load(tmp_path / "b", device="reference").classify(noise(9, 9)) == model.classify(noise(9, 9))


def test_timm_names_and_configs():
    raw = {"architecture": "resnet18", "num_classes": 2, "pretrained_cfg": {}}
    names = ResNet(ResNetConfig.from_json(raw), device="meta")._published_name
    assert names("stem.norm.bias") == "bn1.bias"
    assert names("stages.0.1.path.1.convolution.weight") == "layer1.1.conv2.weight"
    assert names("stages.3.0.shortcut.norm.running_var") == "layer4.0.downsample.1.running_var"
    with pytest.raises(ModelError, match="resnet50d"):
        ResNetConfig.from_json(raw | {"architecture": "resnet50d"})


def palette_with_a_clear_colour():
    image = Image.new("P", (2, 2), 0)
    image.info["transparency"] = 0
    return image


@pytest.mark.parametrize(
    ("image", "suffix", "colour"),
    [
        (Image.new("L", (2, 2), 90), "png", (90, 90, 90)),
        (Image.new("1", (2, 2), 1), "bmp", (255, 255, 255)),
        (Image.new("I;16", (2, 2), 90 * 257), "png", (90, 90, 90)),
        (Image.new("P", (2, 2), (10, 20, 30)), "gif", (10, 20, 30)),
        (palette_with_a_clear_colour(), "png", (255, 255, 255)),
        (Image.new("RGBA", (2, 2), (255, 0, 0, 51)), "png", (255, 204, 204)),
        (Image.new("LA", (2, 2), (0, 0)), "png", (255, 255, 255)),
        (Image.new("CMYK", (2, 2), (255, 0, 0, 0)), "tiff", (0, 255, 255)),
    ],
)
def test_every_kind_of_image_becomes_rgb(tmp_path, image, suffix, colour):
    image.save(path := tmp_path / f"image.{suffix}")
    assert open_image(path).getpixel((0, 0)) == open_image(image).getpixel((0, 0)) == colour


def test_a_photograph_is_turned_upright(tmp_path):
    upright, exif = noise(3, 5), Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90, expand=True).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(open_image(tmp_path / "turned.png"), upright)


def test_what_is_no_image_is_named(tmp_path):
    (tmp_path / "notes.jpg").write_text("not a picture")
    noise(40, 40).save(cut := tmp_path / "cut.png")
    cut.write_bytes(cut.read_bytes()[:500])
    for error, message, image in [
        (ValueError, r"notes\.jpg is not an image", tmp_path / "notes.jpg"),
        (ValueError, r"cut\.png.*truncated", cut),
        (FileNotFoundError, r"absent\.png", tmp_path / "absent.png"),
        (TypeError, "got int", 3),
        (ValueError, "floating-point", Image.new("F", (2, 2))),
        (ValueError, "empty", Image.new("RGB", (0, 2))),
    ]:
        with pytest.raises(error, match=message):
            open_image(image)


def test_preprocessing_crops_the_middle_and_normalizes():
    image = noise(4, 9)
    pixels = Preprocessing(resize=4, crop=(2, 2), mean=(0.1, 0.2, 0.3), std=(0.5,))(image)
    expected = (np.asarray(image)[1:3, 3:5] / 255 - [0.1, 0.2, 0.3]) / 0.5
    np.testing.assert_allclose(pixels, expected.transpose(2, 0, 1), atol=1e-6)
    assert Preprocessing(resize=(3, 2), channels=1)(image).shape == (1, 3, 2)


def test_a_thin_strip_is_not_enlarged_whole():
    strip = Image.new("L", (1_000_000, 1))
    strip.paste(255, (499_990, 0, 500_010, 1))
    pixels = Preprocessing(resize=256, crop=(224, 224))(strip)
    np.testing.assert_array_equal(pixels, np.ones((3, 224, 224)))


@pytest.mark.parametrize(
    ("raw", "message"),
    [
        ({"image_processor_type": "CLIPImageProcessor"}, "CLIPImageProcessor"),
        ({"size": {"longest_edge": 9}}, "longest_edge"),
        ({"size": 10**6}, "size"),
        ({"do_pad": True}, "do_pad"),
        ({"resample": 9}, "resample"),
        ({"image_std": [1, 0, 1]}, "std"),
        ({"image_mean": [0, 0]}, "mean"),
    ],
)
def test_preprocessing_that_cannot_be_followed_is_refused(raw, message):
    with pytest.raises(ModelError, match=message):
        Preprocessing.from_transformers(raw, "ViTImageProcessor", 3)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("basic", {"layer_type": "wide"}, "layer_type"),
        ("basic", {"depths": [1]}, "depths"),
        ("basic", {"depths": [1, 10**9]}, "depths"),
        ("vit", {"architectures": ["ViTForMaskedImageModeling"]}, "ViTForMaskedImageModeling"),
        ("vit", {"head_dim": 16}, "head_dim"),
        ("vit", {"patch_size": 0}, "patches"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(tmp_path, name, changes, message):
    with pytest.raises(ModelError, match=message):
        opened(tmp_path, name, **changes)


def test_bad_input_is_named(tmp_path):
    model = opened(tmp_path, "vit")
    (tmp_path / "preprocessor_config.json").unlink()
    for error, message, call in [
        (RuntimeError, r"\(batch, 3, 16, 16\), not \(1, 3, 8, 8\)", lambda: model(draw(1, 3, 8, 8))),
        (TypeError, "see preprocess", lambda: model(noise(16, 16))),
        (TypeError, "got Tensor", lambda: model.classify(draw(1, 3, 16, 16))),
        (ValueError, "top_k", lambda: model.classify(noise(16, 16), top_k=0)),
    ]:
        model.preprocessing = Preprocessing()
        with pytest.raises(error, match=message):
            call()
    with pytest.raises(ModelError, match=r"no preprocessor_config\.json"):
        load(tmp_path, device="reference").classify(noise(16, 16))
