"""Tiny language models whose tokens are bytes, for the tests of generation and of the commands."""

import itertools
import json

import tokenizers

import lamina
from lamina.models import Llama, LlamaConfig
from lamina.models.tokenizer import load_tokenizer

TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<end>{% endfor %}{{ '=' if add_generation_prompt }}"
END, START, VOCABULARY = 256, 257, 258


def write_tokenizer(folder, **settings):
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    pipeline = tokenizers.Tokenizer(tokenizers.models.BPE({byte: id for id, byte in enumerate(alphabet)}, []))
    pipeline.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    pipeline.decoder = tokenizers.decoders.ByteLevel()
    pipeline.add_special_tokens(["<end>", "<start>"])
    pipeline.save(str(folder / "tokenizer.json"))
    settings = {"eos_token": "<end>", "bos_token": "<start>", "chat_template": TEMPLATE} | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text("{}")
    return load_tokenizer(folder)


def random_llama(tokenizer=None, *, device="reference", width=16, context=128, **settings):
    """Its weights are large, so that what it says depends on all that came before."""
    sizes = {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = Llama(LlamaConfig(vocab_size=VOCABULARY, max_position_embeddings=context, **sizes, **settings), device)
    lamina.manual_seed(0)
    model.initialize(std=0.4)
    if tokenizer is not None:
        model.tokenizer = tokenizer
    return model.eval()


def reciting(tokenizer, text, **settings):
    """A model that follows "=" with `text`, in which no byte may repeat, and then ends."""
    ids = [*tokenizer.encode("=" + text), END]
    model = random_llama(tokenizer, width=32, **settings)
    with lamina.no_grad():
        for weight in model.parameters():
            weight.fill_(weight.ndim == 1)
        for column, (token, following) in enumerate(itertools.pairwise(ids)):
            model.model.embed_tokens.weight[token, column] = 1
            model.lm_head.weight[following, column] = 10
    return model
