import json

import pytest
from models.checkpoints import tiny_model
from models.exportable import speaking_model

import lamina
from lamina.io import FormatError, gguf, save_tensors
from lamina.io.stored import Region
from lamina.models import SourceError
from lamina.models.export import export_gguf
from lamina.models.summary import Share, summarize

SIZES = {"layers": 2, "width": 32, "heads": 4, "context": 64}


def test_a_gguf_file_is_described_without_reading_its_weights(tmp_path, monkeypatch):
    model = speaking_model("qwen3_moe")
    export_gguf(model, tmp_path / "model.gguf", "Q8_0")
    monkeypatch.setattr(Region, "__call__", lambda region: pytest.fail("a tensor was read"))
    for source in tmp_path / "model.gguf", tmp_path:
        summary = summarize(source)
        expected = {"architecture": "qwen3moe", "file type": "Q8_0", "experts": 4, "vocabulary": 259, **SIZES}
        assert summary.format == "gguf" and summary.facts.items() >= expected.items()
        assert summary.parameters == sum(parameter.numel() for parameter in model.parameters())
        assert list(summary.types) == ["Q8_0", "F32"] and 8.5 < summary.bits_per_weight < 9


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_folder_is_described_by_its_config(family, tmp_path):
    tiny_model(family).save(tmp_path, max_shard_bytes=20_000)
    summary = summarize(tmp_path)
    assert summary.facts.items() >= {"architecture": family, "vocabulary": 96, **SIZES}.items()
    assert summary.bits_per_weight == 32 and summary.metadata["model_type"] == family
    assert summarize(tmp_path / "model.safetensors.index.json").types == summary.types


@pytest.mark.parametrize("format", ["safetensors", "npz", "gguf", "pytorch"])
def test_any_file_of_tensors_is_known_by_its_content(format, tmp_path):
    tensors = {"weight": lamina.ones(3, 4).half(), "bias": lamina.ones(3)}
    path = tmp_path / f"file.{format}"
    lamina.save(tensors, path) if format == "pytorch" else save_tensors(path, tensors)
    summary = summarize(path.rename(tmp_path / "nameless"))
    assert (summary.format, summary.facts, summary.parameters, summary.nbytes) == (format, {}, 15, 36)
    assert summary.types == {"F16": Share(1, 12, 24), "F32": Share(1, 3, 12)}


def test_an_unknown_model_with_odd_values_is_still_described(tmp_path):
    keys = {"general.architecture": "novel", "novel.block_count": 3, "novel.attention.head_count": [1, 2, 3]}
    gguf.write(tmp_path / "empty.gguf", keys | {"general.file_type": [1, 2]}, {})
    summary = summarize(tmp_path / "empty.gguf")
    assert (summary.facts, summary.bits_per_weight) == ({"architecture": "novel", "layers": 3}, 0)

    save_tensors(tmp_path / "model.safetensors", {"x": lamina.ones(2)})
    config = {"model_type": "novel", "hidden_size": [1, 2], "text_config": {"num_hidden_layers": 3}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert summarize(tmp_path).facts == {"architecture": "novel", "layers": 3}


def test_what_holds_no_weights_is_refused(tmp_path):
    with pytest.raises(SourceError, match="no file or folder"):
        summarize(tmp_path / "absent.gguf")
    with pytest.raises(FormatError, match="holds no safetensors"):
        summarize(tmp_path)
    (tmp_path / "model.gguf").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(FormatError, match="Git LFS pointer"):
        summarize(tmp_path / "model.gguf")
