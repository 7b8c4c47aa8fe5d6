"""BERT, ResNet and ViT beside transformers: two published models, and small random ones that transformers writes."""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import lamina
from lamina.models import load
from lamina.models.encoders.image_processing import Preprocessing

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
STAGES = {"embedding_size": 4, "hidden_sizes": [8, 16], "depths": [2, 1]}
HEADS = ["Model", "ForSequenceClassification", "ForTokenClassification", "ForQuestionAnswering", "ForMaskedLM"]


def assert_agree(ours, theirs, tolerance=1e-4):
    theirs = theirs.detach().numpy()
    ours = ours.numpy(force=True) if isinstance(ours, lamina.Tensor) else ours
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).max() <= tolerance * np.abs(theirs).max()


def result_of(model, *inputs, **named):
    output = model(*inputs, **named)
    return torch.stack([output.start_logits, output.end_logits], -1) if "start_logits" in output else output[0]


def check_both_ways(folder, name, options, inputs):
    """Lamina opens what transformers wrote, and transformers opens what Lamina wrote."""
    torch.manual_seed(0)
    family = getattr(transformers, name)
    theirs = family(family.config_class(**options)).eval()
    for key, tensor in theirs.state_dict().items():  # the usual zeros and ones would hide a mix-up
        if tensor.is_floating_point():
            tensor.uniform_(*((0.5, 1.5) if key.endswith("running_var") else (-0.7, 0.7)))
    theirs.save_pretrained(folder / "theirs")
    ours, expected = load(folder / "theirs", device="reference"), result_of(theirs, **inputs)
    assert_agree(ours(*[lamina.tensor(x.numpy(), device="reference") for x in inputs.values()]), expected)

    ours.save(folder / "ours")
    again, report = family.from_pretrained(folder / "ours", output_loading_info=True)
    assert not any(report.values())
    assert torch.equal(result_of(again, **inputs), expected)


def pictures():
    colours = np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8)
    return [Image.fromarray(colours).resize(size) for size in [(341, 250), (100, 177)]]


@pytest.mark.parametrize("family", ["Bert", "DistilBert", "Roberta", "XLMRoberta"])
@pytest.mark.parametrize("head", HEADS)
def test_random_berts(tmp_path, family, head):
    sizes = {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24} if family == "DistilBert" else SIZES
    options = {**sizes, "vocab_size": 20, "max_position_embeddings": 9, "num_labels": 2 + ("Classification" in head)}
    options["activation" if family == "DistilBert" else "hidden_act"] = "relu" if head == "ForMaskedLM" else "gelu"
    ids = torch.tensor([[2, 7, 9, 19, 4, 3], [2, 5, 3, 1, 1, 1]])
    inputs = {"input_ids": ids, "attention_mask": (ids != 1).long()}
    if family != "DistilBert":
        inputs["token_type_ids"] = ids % 2
    check_both_ways(tmp_path, family + head, options, inputs)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ResNetModel", {**STAGES, "layer_type": "basic", "hidden_act": "gelu", "downsample_in_first_stage": True}),
        ("ResNetForImageClassification", {**STAGES, "hidden_act": "silu", "downsample_in_bottleneck": True}),
        ("ViTModel", {**SIZES, "image_size": [24, 18], "patch_size": [8, 4], "qkv_bias": False}),
        ("ViTForImageClassification", {**SIZES, "image_size": [24, 18], "patch_size": 6, "hidden_act": "gelu_new"}),
    ],
)
def test_random_image_models(tmp_path, name, options):
    pixels = torch.randn(2, 3, 24, 18, generator=torch.Generator().manual_seed(0))
    check_both_ways(tmp_path, name, options, {"pixel_values": pixels})


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ViT", {}),
        ("ViT", {"size": {"height": 30, "width": 41}, "resample": 1, "do_normalize": False}),
        ("ViT", {"do_resize": False, "do_rescale": False, "do_center_crop": True, "crop_size": 121}),
        ("DeiT", {}),
        ("ConvNext", {}),
        ("ConvNext", {"size": 61, "crop_pct": 0.9}),
    ],
)
def test_preprocessing(name, options):
    theirs = getattr(transformers, f"{name}ImageProcessorPil")(**options)
    for raw in (options, json.loads(theirs.to_json_string())):
        ours = Preprocessing.from_transformers(raw, f"{name}ImageProcessor", 3)
        for image in pictures():
            assert_agree(ours(image), theirs(image, return_tensors="pt").pixel_values[0], 1e-6)


def test_minilm_embeds():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    texts = ["A short one.", "Naïve café in 東京. " * 80, "", "Two short ones."]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = tokenizer(texts, padding=True, truncation=True, max_length=256, return_tensors="pt")
    hidden = transformers.AutoModel.from_pretrained(name)(**batch).last_hidden_state
    expected = torch.nn.functional.normalize((hidden * batch.attention_mask[..., None]).sum(1))
    with pytest.warns(UserWarning, match="cut 1 of 4 texts"):
        assert_agree(load(name).embed(texts), expected, 1e-3)


def test_resnet_50_classifies():
    name, images = "microsoft/resnet-50", pictures()
    ours, theirs = load(name), transformers.AutoModelForImageClassification.from_pretrained(name)
    pixels = transformers.ConvNextImageProcessorPil.from_pretrained(name)(images, return_tensors="pt").pixel_values
    with torch.no_grad(), lamina.no_grad():
        logits = theirs(pixels).logits
        assert_agree(ours(ours.preprocess(images)), logits, 1e-3)
    for ranking, chances, indices in zip(ours.classify(images), *logits.softmax(1).topk(5)):
        labels = [theirs.config.id2label[index] for index in indices.tolist()]
        assert ranking == [(label, pytest.approx(chance, abs=1e-4)) for label, chance in zip(labels, chances.tolist())]
