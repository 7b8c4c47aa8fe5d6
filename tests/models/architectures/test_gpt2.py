import numpy as np
import pytest
from models.checkpoints import logits_of, some_ids, tiny_config, tiny_model, write_folder

import lamina
from lamina.models import GPT2Config, ModelError, load


def test_files_hold_the_matrices_transposed(tmp_path):
    model = write_folder(tmp_path, "gpt2")
    stored = lamina.io.load_tensors(tmp_path)["transformer.h.0.mlp.c_fc.weight"]
    assert np.array_equal(stored.numpy().T, model.transformer.h[0].mlp.c_fc.weight.numpy(force=True))


def test_the_original_checkpoints_have_masks_and_no_prefix(tmp_path):
    def as_first_published(tensors):
        masks = {"h.0.attn.bias": lamina.ones(1, 1, 64, 64), "h.0.attn.masked_bias": lamina.tensor(-1e4)}
        return {name.removeprefix("transformer."): x for name, x in tensors.items()} | masks

    model, ids = write_folder(tmp_path, "gpt2", tensors=as_first_published), some_ids()
    assert np.array_equal(logits_of(load(tmp_path, device="reference"), ids), logits_of(model, ids))


def test_dropout_acts_in_training_only():
    model, ids = tiny_model("gpt2"), some_ids()
    assert np.array_equal(logits_of(model, ids), logits_of(model, ids))
    assert not np.array_equal(logits_of(model.train(), ids), logits_of(model, ids))


@pytest.mark.parametrize("options", [{"add_cross_attention": True}, {"activation_function": "tanh"}, {"n_head": 5}])
def test_an_option_that_cannot_be_honoured_is_refused_by_name(options):
    with pytest.raises(ModelError, match=next(iter(options))):
        GPT2Config.from_json(tiny_config("gpt2", **options))
