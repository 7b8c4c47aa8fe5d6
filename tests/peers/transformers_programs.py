"""Programs for `transformers`, on tiny models in a folder. `test_transformers.py` runs them on both libraries."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import transformers as t

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c", "d"]
TEXTS = ["a b c", "d", "c a d b b"]


def make_models(folder):
    torch.manual_seed(0)
    tokenizer = t.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)}, model_max_length=16)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    for name, family, labels in (
        ("entailment", t.BertForSequenceClassification, ["contradiction", "neutral", "entailment"]),
        ("entities", t.BertForTokenClassification, ["B-PER", "I-PER", "B-LOC"]),
    ):
        names = {"id2label": dict(enumerate(labels)), "label2id": {x: index for index, x in enumerate(labels)}}
        family(t.BertConfig(vocab_size=len(WORDS), initializer_range=0.5, **sizes, **names)).save_pretrained(
            folder / name
        )
        tokenizer.save_pretrained(folder / name)

    marks = ["<|endoftext|>", "<|startoftranscript|>", "<|notimestamps|>"]
    vocabulary = {word: index for index, word in enumerate([*"abcdefgh", *marks])}
    t.WhisperTokenizer(vocab=vocabulary, merges=[], additional_special_tokens=marks[1:]).save_pretrained(
        folder / "speech"
    )
    t.WhisperFeatureExtractor(
        feature_size=8, sampling_rate=1600, chunk_length=1, n_fft=64, hop_length=80
    ).save_pretrained(folder / "speech")
    ids = {"pad_token_id": 8, "bos_token_id": 8, "eos_token_id": 8, "decoder_start_token_id": 9}
    sizes = {
        f"{side}_{size}": n
        for side in ("encoder", "decoder")
        for size, n in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 8))
    }
    config = t.WhisperConfig(
        vocab_size=11, num_mel_bins=8, d_model=8, max_source_positions=10, init_std=1.0, **sizes, **ids
    )
    model = t.WhisperForConditionalGeneration(config)
    model.generation_config = t.GenerationConfig(
        max_new_tokens=3, num_beams=1, suppress_tokens=[8, 9, 10], no_timestamps_token_id=10, **ids
    )
    model.save_pretrained(folder / "speech")


def pipelines(folder):
    zero_shot = t.pipeline("zero-shot-classification", folder / "entailment")
    entities = t.pipeline("ner", folder / "entities")
    speech = t.pipeline("automatic-speech-recognition", str(folder / "speech"))
    sounds = [np.sin(np.arange(1600, dtype=np.float32) * pitch) for pitch in (0.1, 1, 2.5)]
    options = {"candidate_labels": ["a", "b", "d"], "hypothesis_template": "c {}"}
    ranked = [zero_shot(TEXTS[0], **options), *zero_shot(TEXTS, **options, batch_size=2)]
    return {
        "zero-shot": [list(zip(each["labels"], each["scores"])) for each in ranked],
        "entities": [[(x["word"] + x["entity"], float(x["score"])) for x in each] for each in entities(TEXTS)],
        "speech": [[(each["text"], 1)] for each in speech(sounds)],
    }


def train(folder, output, resumed_from=None):
    """The losses of four steps, of which a resumed run takes the last two."""
    model = t.AutoModelForSequenceClassification.from_pretrained(
        folder / "entailment", hidden_dropout_prob=0, attention_probs_dropout_prob=0
    )
    arguments = t.TrainingArguments(
        output, max_steps=4, save_steps=2, logging_steps=1, learning_rate=0.01, use_cpu=True, disable_tqdm=True
    )
    trainer = t.Trainer(model, arguments, train_dataset=[{"input_ids": [2, 5, 6, 3], "labels": 1}] * 8)
    trainer.train(resumed_from)
    return {"training": [[(str(x["step"]), x["loss"]) for x in trainer.state.log_history if "loss" in x]]}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    results = pipelines(folder) | train(folder, folder / "resumed", str(folder / "run" / "checkpoint-2"))
    (folder / "results.json").write_text(json.dumps(results))
