import json
import os

import numpy as np
import pytest
from models.checkpoints import assert_close, logits_of, some_ids, tiny_model, write_gguf
from models.exportable import END, TOKENS, WIDE, speaking_model

import lamina
from lamina.io import gguf
from lamina.models import ModelError, load
from lamina.models.export import FILE_TYPES, export_gguf
from lamina.models.gguf import export


@pytest.fixture
def folder(tmp_path):
    speaking_model().save(tmp_path / "tiny")
    return tmp_path / "tiny"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.gguf"


def contents(path):
    return {name: (x.type, x.shape, x.read().tobytes()) for name, x in gguf.read(path).tensors.items()}


def logits_in(path):
    return logits_of(load(path, device="reference"), some_ids())


@pytest.mark.parametrize("family", ["llama", "qwen3_moe", "phi3", "gemma2", "gpt2"])
def test_a_folder_and_its_model_give_one_file_that_computes_the_same(family, tmp_path, out):
    model = speaking_model(family)
    model.save(tmp_path / "folder")
    export_gguf(tmp_path / "folder", out, "F32")
    assert_close(logits_in(out), logits_of(model, some_ids()))
    assert load(out, device="reference").tokenizer.encode("the end") == model.tokenizer.encode("the end")
    export_gguf(model, tmp_path / "direct.gguf", "F32")
    assert contents(tmp_path / "direct.gguf") == contents(out)


@pytest.mark.parametrize(("type", "least"), [("BF16", 0.999), ("Q5_K_M", 0.98), ("IQ4_XS", 0.96), ("Q2_K", 0.75)])
def test_a_quantized_file_stays_near_the_model(type, least, out):
    model = speaking_model(**WIDE, num_hidden_layers=1)
    result = export_gguf(model, out, type)
    file = gguf.read(out)
    assert file.metadata["general.file_type"] == FILE_TYPES[type].id
    assert result.types == {name: x.type for name, x in file.tensors.items()} and not result.fallbacks
    assert result.types["blk.0.ffn_up.weight"] == FILE_TYPES[type].body
    correlation = np.corrcoef(logits_in(out).ravel(), logits_of(model, some_ids()).ravel())[0, 1]
    assert correlation > least


def test_the_sensitive_matrices_get_more_bits():
    mix = FILE_TYPES["Q4_K_M"]
    for role in "attn_v", "attn_qkv", "ffn_down", "ffn_down_exps":
        wider = [n for n in range(16) if mix.type_for(f"blk.{n}.{role}.weight", 16, is_tied=False) == "Q6_K"]
        assert wider == [0, 1, 4, 7, 10, 13, 14, 15]
    assert mix.type_for("output.weight", 16, is_tied=False) == "Q6_K"
    assert [mix.type_for("token_embd.weight", 16, is_tied=tied) for tied in (False, True)] == ["Q4_K", "Q6_K"]


@pytest.mark.parametrize(("family", "name"), [("qwen3_moe", "blk.0.ffn_gate_inp"), ("gpt2", "position_embd")])
def test_vectors_routers_and_positions_stay_exact(family, name, out):
    export_gguf(speaking_model(family), out, "Q8_0")
    for tensor in gguf.read(out).tensors.values():
        is_exact = len(tensor.shape) == 1 or tensor.name.split(".")[-2] == name.split(".")[-1]
        assert tensor.type == ("F32" if is_exact else "Q8_0")


def test_rows_that_do_not_fit_fall_back_and_are_reported(out):
    with pytest.warns(UserWarning, match="rows of 32 and 40 .* to Q5_0 instead of Q4_K.* 1 to F16 instead of Q6_K"):
        result = export_gguf(speaking_model(intermediate_size=40), out, "q4_k")
    assert result.file_type == "Q4_K_M"
    assert (result.types["output.weight"], result.fallbacks["output.weight"]) == ("Q8_0", "Q6_K")
    assert (result.types["blk.0.ffn_down.weight"], result.fallbacks["blk.0.ffn_down.weight"]) == ("F16", "Q4_K")


def test_a_gguf_file_keeps_its_metadata_whatever_its_architecture(tmp_path, out):
    keys = {"general.architecture": "novel", "novel.depth": np.uint8(3), "novel.names": ["a"], "general.file_type": 1}
    tensors = {"blk.0.ffn_up.weight": lamina.randn(4, 32), "table": lamina.arange(6).reshape(2, 3)}
    gguf.write(tmp_path / "in.gguf", keys | {"quantize.imatrix.file": "x"}, tensors)
    assert export_gguf(tmp_path / "in.gguf", out, "Q8_0").types == {"blk.0.ffn_up.weight": "Q8_0", "table": "I64"}
    assert gguf.read(out).metadata == keys | {"general.file_type": 7, "general.quantization_version": 2}
    assert contents(out)["table"] == contents(tmp_path / "in.gguf")["table"]


def test_quantized_weights_are_copied_widened_or_quantized_again_with_a_warning(folder, tmp_path, out):
    export_gguf(folder, first := tmp_path / "first.gguf", "Q8_0")
    for source in first, load(first, device="reference"):
        export_gguf(source, out, "Q8_0")
        assert contents(out) == contents(first)
        assert gguf.read(out).metadata == gguf.read(first).metadata
    export_gguf(first, out, "F32")
    assert_close(logits_in(out), logits_in(first), 0.03)
    export_gguf(speaking_model(**WIDE), first, "Q8_0")
    with pytest.warns(UserWarning, match="Q8_0 are quantized again"):
        export_gguf(first, out, "Q4_0")


def test_the_name_and_sampling_defaults_are_carried(folder, out):
    defaults = {"temperature": 0.5, "top_k": 20, "top_p": 0.75, "min_p": 0.25, "repetition_penalty": 1.5}
    (folder / "generation_config.json").write_text(json.dumps(defaults | {"do_sample": True}))
    export_gguf(folder, out)
    assert gguf.read(out).metadata["general.name"] == "tiny"
    model = load(out, device="reference")
    assert model.sampling_defaults == defaults | {"repetition_window": model.context}


@pytest.mark.parametrize("rows", [END, 300])
def test_there_is_one_token_for_each_embedding(rows, tmp_path, out):
    speaking_model(vocab_size=rows).save(tmp_path / "folder")
    for source in tmp_path / "folder", speaking_model(vocab_size=rows):
        export_gguf(source, out)
        metadata = gguf.read(out).metadata
        assert len(metadata["tokenizer.ggml.tokens"]) == len(metadata["tokenizer.ggml.token_type"]) == rows
        assert load(out, device="reference").tokenizer.encode("the") == [TOKENS.index("the")]


def test_a_tokenizer_that_is_absent_or_too_large(out):
    with pytest.raises(ModelError, match="259 tokens, but the model has embeddings for 96"):
        export_gguf(speaking_model(vocab_size=96), out)
    with pytest.warns(UserWarning, match="no tokenizer"):
        export_gguf(tiny_model(), out)
    assert load(out, device="reference").vocab_size == 96


def test_progress_counts_weights_and_slices_change_nothing(folder, tmp_path, out, monkeypatch):
    export_gguf(folder, whole := tmp_path / "whole.gguf")
    monkeypatch.setattr(export, "_SLICE", 500)
    calls = []
    export_gguf(folder, out, progress=lambda *call: calls.append(call))
    total = sum(parameter.numel() for parameter in speaking_model().parameters())
    assert calls == sorted(calls) and (calls[0], calls[-1]) == ((0, total), (total, total))
    assert len(calls) > 2 * len(contents(out)) and out.read_bytes() == whole.read_bytes()


@pytest.mark.parametrize("type", ["Q8_0", "F32"])
def test_a_failure_names_the_tensor_and_leaves_the_old_file(type, tmp_path, out):
    model = speaking_model()
    model.lm_head.weight.data[3, 5] = float("nan")
    out.write_bytes(b"old")
    with pytest.raises(ModelError, match=r"output.weight.*NaN \(row 3, column 5\)"):
        export_gguf(model, out, type)
    assert out.read_bytes() == b"old" and os.listdir(tmp_path) == [out.name]


def test_a_source_is_never_overwritten(folder, tmp_path, out):
    export_gguf(folder, out)
    os.link(out, alias := tmp_path / "alias.gguf")
    file = gguf.read(out)
    parts = gguf.write(tmp_path / "split.gguf", file.metadata, file.tensors, max_bytes=20_000)
    cases = (out, out), (out, alias), (load(out, device="reference"), out), (parts[0], parts[-1])
    for source, path in (*cases, (folder, folder / "model.safetensors"), (folder, folder / "config.json")):
        with pytest.raises(ValueError, match="part of the model that is being exported"):
            export_gguf(source, path)
    for type in "F16", "Q8_0":  # an export that lies in the folder may be replaced
        export_gguf(folder, folder / "model.gguf", type)


def test_bad_arguments_are_named(folder, tmp_path, out):
    with pytest.raises(ValueError, match=r"'Q9'.*Q4_K_M"):
        export_gguf(folder, out, "Q9")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        export_gguf(folder, tmp_path / "absent" / "out.gguf")
    with pytest.raises(IsADirectoryError, match="is a folder"):
        export_gguf(folder, tmp_path)
    with pytest.raises(TypeError, match="not a Linear"):
        export_gguf(lamina.nn.Linear(2, 2), out)
    with pytest.raises(ValueError, match="revision"):
        export_gguf(speaking_model(), out, revision="main")
    assert not out.exists()


def test_what_cannot_be_translated_is_refused(folder, tmp_path, out):
    config = json.loads((folder / "config.json").read_text())
    for change, message in ({"num_hidden_layers": 3}, "lacks model.layers.2"), ({"model_type": "bert"}, "is a Bert"):
        (folder / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(ModelError, match=message):
            export_gguf(folder, out)
    file = gguf.read(write_gguf(tmp_path / "in.gguf", tiny_model()))
    odd = {"output.weight": gguf.Blocks("IQ2_XXS", (1, 256), lambda: np.zeros(66, np.uint8))}
    gguf.write(tmp_path / "odd.gguf", file.metadata, file.tensors | odd)
    with pytest.raises(ModelError, match=r"output\.weight has the type IQ2_XXS"):
        export_gguf(tmp_path / "odd.gguf", out)
