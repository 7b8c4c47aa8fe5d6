"""Files that earlier versions wrote must keep loading, so none in `stored/` is ever written again.

`expected.json` has what each gave on the day that it was written. A new version of a format adds a file beside the old.
The others of the kind are `stored.pt`, `legacy.bin` and `../train/checkpoints/format_1.pt`.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from support import assert_close, draw

import lamina
from lamina import models, nn

STORED = Path(__file__).with_name("stored")
X = draw(2, 3, 4, dtype=lamina.float32)


def tensors(path):
    loaded = lamina.io.load_tensors(path, "reference")
    return lamina.cat([loaded[name].flatten().double() for name in sorted(loaded)])


def module(path):
    layers = lamina.load(path, "reference", weights_only=False)
    return layers["recurrent"](layers["encoder"](layers["front"](X)))[0]


def optimizer(path):
    weight = nn.Parameter(X.clone())
    (adam := lamina.optim.AdamW([weight])).load_state_dict(lamina.load(path, "reference"))
    weight.grad = X.cos()
    adam.step()
    return weight


def objects(path):
    version, generator, coin = lamina.load(path, "reference", weights_only=False)
    return lamina.tensor([version > "2.9", generator.initial_seed(), generator.get_offset(), coin._param.item()])


def language_model(path, adapter=None):
    model = models.load(path, device="reference")
    model = models.load_adapters(model, adapter).eval() if adapter else model
    return model([model.tokenizer.encode("the é")])[0, -1, ::20]


def whole_models(of_text, of_images):
    ids, pixels = lamina.tensor([[1, 2, 3]], device="reference"), draw(1, 3, 4, 4, dtype=lamina.float32)
    return lamina.cat([m(ids).flatten()[-2:] for m in of_text] + [m(pixels).flatten()[-2:] for m in of_images])


def plain_pickle(path):
    loaded = pickle.loads(path.read_bytes())
    view, parameter, meta, format, generator, largest, lazy, compiled = loaded["kept"]
    assert view.tolist() == [[0, 3], [1, 4], [2, 5]] and view.stride() == (1, 3) and parameter.requires_grad
    assert meta.is_meta and format is lamina.channels_last and generator.initial_seed() == 7 and largest.values == 2
    assert lazy(X).shape == (2, 3, 2) and compiled(X).equal(X)
    return lamina.cat([whole_models(loaded["text"], loaded["images"]), loaded["layer"](X)[0, 0]])


READERS = {
    "models.pt": lambda path: whole_models(*lamina.load(path, weights_only=False)),
    "objects.pickle": plain_pickle,
    **dict.fromkeys(["tensors.safetensors", "tensors.npz", "tensors_2.gguf", "tensors_3.gguf"], tensors),
    **dict.fromkeys(["sharded", "split"], tensors),
    "module.pt": module,
    "objects.pt": objects,
    "optimizer.pt": optimizer,
    "model": language_model,
    "model.gguf": language_model,
    "adapter": lambda path: language_model(STORED / "model", path),
}


@pytest.mark.parametrize("name", sorted(path.name for path in STORED.iterdir() if path.name != "expected.json"))
def test_a_stored_file_gives_what_it_gave(name):
    expected = json.loads((STORED / "expected.json").read_text())[name]
    assert_close(READERS[name](STORED / name).flatten(), np.array(expected), 1e-4)
