"""Tiny stand-ins for the models and files that the manual names. A folder comes before the hub's model of its name."""

from pathlib import Path

from byte_models import reciting, write_tokenizer
from PIL import Image

from lamina.models import Bert, ResNet
from lamina.models.architectures.bert_config import BertConfig
from lamina.models.architectures.resnet import ResNetConfig

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat"]


def _language_model(folder):
    folder.mkdir()
    reciting(write_tokenizer(folder), "Paris.", context=512).save(folder)


def _bert(folder, **head):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    Bert(BertConfig(vocab_size=len(WORDS), **sizes, **head), device="reference").save(folder)
    (folder / "vocab.txt").write_text("\n".join(WORDS))


def _classifier(folder):
    _bert(folder, head="sequence", labels=("NEGATIVE", "POSITIVE"))


def _resnet(folder):
    config = ResNetConfig(embedding_size=4, hidden_sizes=(8,), depths=(1,), labels=("cat", "dog"))
    ResNet(config, device="reference").save(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 16}')


WRITERS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": _language_model,
    "sentence-transformers/all-MiniLM-L6-v2": _bert,
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": _classifier,
    "cross-encoder/ms-marco-MiniLM-L6-v2": _classifier,
    "microsoft/resnet-50": _resnet,
    "photo.jpg": lambda path: Image.new("RGB", (20, 20), "teal").save(path),
    "book.txt": lambda path: path.write_text("Once upon a time. " * 60),
}


def write_stand_ins(code):
    """Write those that the code names, in the working directory."""
    for name, write in WRITERS.items():
        if f'"{name}"' in code:
            Path(name).parent.mkdir(exist_ok=True)
            write(Path(name))
