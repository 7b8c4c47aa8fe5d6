"""Encoded weights, exported files and perplexity, beside llama.cpp."""

import gguf
import llama_cpp
import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from models.checkpoints import FAMILIES, assert_close, logits_of, some_ids
from models.exportable import WIDE, speaking_model

import lamina
from lamina.models import load
from lamina.models.export import FILE_TYPES, export_gguf
from lamina.models.perplexity import perplexity

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (
    "A river carries sand from the mountains to the sea. Where the water slows, the sand settles, and over the years "
    "it builds a delta. The soil there is rich, so people have farmed such places for thousands of years, although "
    "the floods that feed their fields may also take their houses. In 1931 the café by the bridge was swept away."
)


def run(path, ids, text):
    """llama.cpp's logits for the ids, and its ids for the text."""
    theirs = llama_cpp.Llama(str(path), n_ctx=64, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False)
    theirs.eval(ids)
    results = np.array(theirs.scores[: len(ids)]), theirs.tokenize(text.encode())
    theirs.close()
    return results


@pytest.mark.parametrize("family", FAMILIES)
def test_llama_cpp_runs_each_family(family, tmp_path):
    model = speaking_model(family, **({"sliding_window": None} if family == "mistral" else {}))
    model.save(tmp_path / "folder")
    export_gguf(tmp_path / "folder", tmp_path / "out.gguf", "F16")
    logits, ids = run(tmp_path / "out.gguf", some_ids(), TEXT)
    assert ids == model.tokenizer.encode(TEXT)
    assert_close(logits, logits_of(model, some_ids()), 0.01)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A small model in F32 whose matrices are cut from those of a published one."""
    stored = lamina.io.open_tensors(hf_hub_download(SMOL, "model.safetensors"))
    model = speaking_model(**WIDE)
    for name, parameter in model.named_parameters():
        if parameter.ndim == 2:
            whole = stored.get(name, stored["model.embed_tokens.weight"]).tensor("reference")
            parameter.data = whole.flatten()[: parameter.numel()].reshape(parameter.shape).float() / 4
    return export_gguf(model, tmp_path_factory.mktemp("trained") / "f32.gguf", "F32").path


@pytest.mark.parametrize("type", [name for name in FILE_TYPES if name != "F32"])
def test_each_file_type_has_the_mix_and_the_error_of_llama_cpp(type, trained, tmp_path):
    ours, theirs = export_gguf(trained, tmp_path / "ours.gguf", type).path, tmp_path / "theirs.gguf"
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype, options.nthread = gguf.LlamaFileType[f"MOSTLY_{type}"], 1
    assert llama_cpp.llama_model_quantize(bytes(trained), bytes(theirs), options) == 0

    readers = [gguf.GGUFReader(path) for path in (trained, ours, theirs)]
    assert readers[1].fields["general.file_type"].contents() == options.ftype
    exact, mine, reference = ({tensor.name: tensor for tensor in reader.tensors} for reader in readers)
    for name, tensor in mine.items():
        assert tensor.tensor_type == reference[name].tensor_type, name
        my_error, their_error = (
            np.linalg.norm(gguf.quants.dequantize(each.data, each.tensor_type) - exact[name].data)
            for each in (tensor, reference[name])
        )
        assert my_error <= 1.02 * their_error, name

    logits, _ = run(ours, some_ids(), "")
    expected = logits_of(load(ours, device="reference"), some_ids())
    assert np.corrcoef(logits.ravel(), expected.ravel())[0, 1] > 0.995


def test_a_published_model_has_the_ids_and_the_perplexity_of_llama_cpp(tmp_path):
    path = export_gguf(SMOL, tmp_path / "smol.gguf", "Q8_0").path
    model = load(path)
    ids = model.tokenizer.encode(TEXT)
    logits, their_ids = run(path, ids[:64], TEXT)
    assert their_ids == ids
    surprises = [np.logaddexp.reduce(logits[n].astype(np.float64)) - logits[n, ids[n + 1]] for n in range(32, 63)]
    # Each side rounds its activations in its own way, which so few tokens do not average out.
    assert perplexity(model, TEXT, context=64).value == pytest.approx(np.exp(np.mean(surprises)), rel=0.03)
    assert np.exp(np.mean(surprises)) < 100
