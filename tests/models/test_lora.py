import json

import numpy as np
import pytest
from models.checkpoints import assert_close, logits_of, some_ids, tiny_model, write_gguf
from models.exportable import WIDE, speaking_model

import lamina
from lamina import nn
from lamina.models import LoRALinear, ModelError, add_adapters, load, load_adapters, merge_adapters, save_adapters
from lamina.models.export import export_gguf
from lamina.models.lora.layers import adapters_in

IDS = [some_ids()]


def adapted(model, **options):
    """With adapters that change something."""
    for layer in adapters_in(add_adapters(model, 2, **options)).values():
        nn.init.normal_(layer.lora_B, std=0.1)
    return model


def edit_config(folder, **changes):
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("type", [None, "BF16", "Q4_0"])
def test_a_layer_adds_a_product_of_thin_matrices(type):
    model = nn.Sequential(nn.Linear(32, 5, device="reference"))
    model = lamina.quant.quantize(model, type) if type else model
    x = lamina.randn(3, 32, device="reference")
    before = model(x).detach().numpy()
    (layer,) = add_adapters(model, 4, alpha=6)
    np.testing.assert_array_equal(model(x).detach().numpy(), before)
    nn.init.normal_(layer.lora_B)
    down, up = (each.detach().numpy() for each in (layer.lora_A, layer.lora_B))
    after = model(x)
    assert_close(after.detach().numpy(), before + 1.5 * x.numpy() @ down.T @ up.T)
    after.sum().backward()
    assert [name for name, each in model.named_parameters() if each.grad is not None] == ["0.lora_A", "0.lora_B"]
    assert_close(layer.lora_B.grad.numpy(), np.tile(1.5 * x.numpy().sum(0) @ down.T, (5, 1)))
    assert merge_adapters(model)[0].__class__ is nn.Linear
    assert_close(model(x).numpy(), after.detach().numpy(), 1e-2 if type == "Q4_0" else 1e-5)


def test_a_shared_layer_has_one_adapter_and_a_16_bit_one_trains_in_float32():
    shared = nn.Linear(4, 4, device="reference", dtype=lamina.bfloat16)
    model = add_adapters(nn.Sequential(shared, shared))
    assert model[0] is model[1]
    assert model[0].lora_A.dtype is lamina.float32
    assert model(lamina.ones(4, dtype=lamina.bfloat16, device="reference")).dtype is lamina.bfloat16


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model.", ""])
def test_an_adapter_of_a_gemma_that_also_sees(prefix, tmp_path):
    save_adapters(original := adapted(tiny_model("gemma3_text"), targets="layers.0.*"), tmp_path)
    path = tmp_path / "adapter_model.safetensors"
    tensors = {name.replace("model.layers.", f"{prefix}layers."): x for name, x in lamina.io.load_tensors(path).items()}
    tensors["base_model.model.vision_tower.encoder.layers.0.self_attn.q_proj.lora_A.weight"] = lamina.ones(2, 8)
    lamina.io.save_tensors(path, tensors)
    edit_config(tmp_path, r=9, rank_pattern={f"^{prefix}layers.0.*": 2})
    assert_close(logits_of(load_adapters(tiny_model("gemma3_text"), tmp_path), IDS), logits_of(original, IDS))


def test_targets():
    assert len(adapters_in(add_adapters(tiny_model()))) == 14
    assert len(adapters_in(add_adapters(tiny_model("qwen3_moe")))) == 8
    chosen = adapters_in(add_adapters(tiny_model(), targets=["lm_head", "layers.1.*.[qv]_proj"]))
    assert list(chosen) == ["model.layers.1.self_attn.q_proj", "model.layers.1.self_attn.v_proj", "lm_head"]
    model = tiny_model()
    with pytest.raises(ValueError, match=r"'query' matches no layer .* q_proj, k_proj"):
        add_adapters(model, targets=["q_proj", "query"])
    with pytest.raises(ValueError, match="rank must be a positive"):
        add_adapters(model, 0)
    assert all(x.requires_grad for x in model.parameters())
    with pytest.raises(ValueError, match="has adapters already"):
        add_adapters(add_adapters(model))


@pytest.mark.parametrize("family", ["llama", "phi3", "gpt2"])
def test_an_adapter_fits_the_gguf_file_of_its_base(family, tmp_path):
    path = write_gguf(tmp_path / "base.gguf", tiny_model(family), "F16")
    save_adapters(model := adapted(tiny_model(family)), tmp_path)
    expected = logits_of(model, IDS)
    assert np.abs(expected - logits_of(tiny_model(family), IDS)).max() > 0.1
    assert_close(logits_of(load(path, device="reference", adapter=tmp_path), IDS), expected, 5e-3)


@pytest.mark.parametrize("family", ["qwen2", "llama", "gpt2"])
def test_saving_and_exporting_merge(family, tmp_path):
    model = adapted(speaking_model(family), targets="*")  # with a head that may be tied
    expected = logits_of(model, IDS)
    model.save(tmp_path / "folder")
    assert not json.loads((tmp_path / "folder/config.json").read_text())["tie_word_embeddings"]
    export_gguf(model, tmp_path / "merged.gguf", "F32")
    for merged in [load(tmp_path / name, device="reference") for name in ("folder", "merged.gguf")]:
        assert_close(logits_of(merged, IDS), expected)
    assert_close(logits_of(merge_adapters(model), IDS), expected)
    assert not any(isinstance(each, LoRALinear) for each in model.modules())


@pytest.mark.parametrize(("base", "finer"), [("Q4_0", "Q8_0"), ("Q8_0", "F16")])
def test_exporting_in_the_type_of_a_quantized_base_does_not_round_the_change_away(base, finer, tmp_path):
    model = adapted(lamina.quant.quantize(speaking_model(**WIDE), base, skip="lm_head"), targets="q_proj")
    with pytest.warns(UserWarning, match=f"round the adapters away, so 2 matrices are written in {finer}"):
        types = export_gguf(model, tmp_path / "merged.gguf", base).types
    assert (types["blk.0.attn_q.weight"], types["blk.0.attn_k.weight"]) == (finer, base)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"use_dora": True}, "use_dora = True, and Lamina lacks"),
        ({"bias": "all"}, "bias = 'all', and Lamina lacks"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save = "),
        ({"init_lora_weights": "pissa"}, "init_lora_weights = 'pissa'"),
        ({"a_later_option": 3}, "a_later_option = 3"),
        ({"peft_type": "IA3"}, "peft_type = 'IA3'"),
        ({"r": 3}, r"q_proj.lora_A.weight is \(2, 32\) and not \(3, 32\)"),
        ({"r": "two"}, "r should be a whole number"),
        ({"rank_pattern": {"(": 2}}, "no regular expression"),
    ],
)
def test_what_lamina_lacks_is_refused_by_name(tmp_path, changes, message):
    save_adapters(adapted(tiny_model()), tmp_path)
    edit_config(tmp_path, **changes)
    with pytest.raises(ModelError, match=message):
        load_adapters(tiny_model(), tmp_path)


def test_an_adapter_of_another_model_leaves_this_one_as_it_was(tmp_path):
    save_adapters(adapted(tiny_model()), tmp_path)
    model = tiny_model(num_hidden_layers=1)
    with pytest.raises(ModelError, match=r"does not fit this Llama: .* no place in it for model.layers.1"):
        load_adapters(model, tmp_path)
    assert not adapters_in(model)
    assert all(x.requires_grad for x in model.parameters())
    with pytest.raises(ModelError, match="is an adapter; name its base model"):
        load(tmp_path)
    with pytest.raises(OSError, match="is not a folder; an adapter is"):
        load_adapters(model, tmp_path / "missing")
