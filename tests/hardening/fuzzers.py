"""Each fuzzer sets up its sample in a folder, and gives a function that tries one spoiled form of it.

That function says whether the form was accepted. It raises if a result is wrong, or an error is not the parser's own.
"""

import io
import json
import pickle
import pickletools
import shutil
import zipfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
from hardening.mutations import ODD_NUMBERS, spoiled_bytes, spoiled_tree
from models.checkpoints import logits_of, tiny_model, write_gguf
from support import assert_close, draw
from train import runs

import lamina
from lamina import models, nn
from lamina.core import layout
from lamina.core.errors import DeviceError, ShapeError
from lamina.io import FormatError, gguf
from lamina.io.pytorch.archive import write_archive
from lamina.models.loading.sources import SourceError
from lamina.ops.einsum.equations import EquationError
from lamina.train import ResumeError
from lamina.transforms.pytree import tensors_in

FUZZERS = {}


def fuzzer(cases):
    """`cases` is how many to try by default."""
    return lambda function: FUZZERS.setdefault(function.__name__, (function, cases))


def rewrite(path, contents):
    """Tensors of the last case may still be mapped from the old file."""
    path.unlink(missing_ok=True)
    path.write_bytes(contents)
    return path


def attempt(function, *arguments, errors, naming=""):
    """The result, or None after an error of the right class that names what was read."""
    try:
        return function(*arguments)
    except errors as error:
        assert naming in str(error) and len(str(error)) < 5000, error
        return None


@fuzzer(1500)
def gguf_bytes(folder):
    metadata = {"words": ["a", "é"], "grid": [[1, 2], [3.5]], "wide": np.int64(-5), "on": True, "general.alignment": 8}
    blocks = gguf.Blocks("Q8_0", (1, 32), lambda: np.arange(34, dtype=np.uint8))
    [path] = gguf.write(folder / "x.gguf", metadata, {"w": draw(2, 3), "q": blocks, "none": draw(0, 2)})
    whole = path.read_bytes()

    def case(chance):
        rewrite(path, contents := spoiled_bytes(chance, whole))
        if (file := attempt(gguf.read, path, errors=FormatError, naming=path.name)) is None:
            return False
        assert all(stored.read().tobytes() in contents for stored in file.tensors.values())
        assert all(key.encode() in contents for key in file.metadata)
        assert all(x.is_quantized or x.tensor().shape == x.shape for x in file.tensors.values())
        return True

    return case


@fuzzer(120)
def gguf_settings(folder):
    """A well-formed file whose metadata does not describe its tensors."""
    families = "llama", "qwen3_moe", "gemma2", "gpt2"
    files = [gguf.read(write_gguf(folder / f"{name}.gguf", tiny_model(name))) for name in families]

    def case(chance):
        file = chance.choice(files)
        metadata, _ = spoiled_tree(chance, file.metadata)
        written = attempt(gguf.write, folder / "x.gguf", metadata, file.tensors, errors=(TypeError, OverflowError))
        model = written and attempt(lambda: models.load(written[0], device="reference"), errors=models.ModelError)
        if model is not None:
            assert logits_of(model, [[1]]).shape == (1, 1, model.vocab_size)
        return model is not None

    return case


@fuzzer(500)
def safetensors_header(folder):
    [path] = lamina.io.save_tensors(folder / "x.safetensors", {"w": draw(2, 3), "b": draw(3) > 0}, {"note": "a"})
    length = int.from_bytes((whole := path.read_bytes())[:8], "little")
    header, data = json.loads(whole[8 : 8 + length]), whole[8 + length :]

    def case(chance):
        text = json.dumps(spoiled_tree(chance, header, ["F32", "BOOL", [0, 48], [6]])[0]).encode()
        rewrite(path, len(text).to_bytes(8, "little") + text + data)
        tensors = attempt(lamina.io.load_tensors, path, errors=FormatError, naming=path.name)
        assert all(x.numpy().tobytes() in data for x in (tensors or {}).values())
        return tensors is not None

    return case


def _saved_object():
    x = draw(3, 4, device="cpu")
    tensors = OrderedDict(x=x, view=x.T[1:], weight=nn.Parameter(x.float()), z=draw(2, dtype=lamina.complex64).cpu())
    return {"tensors": tensors, "others": [1, 2.5, "é", (None, True), {3}, b"ab", x.shape, x.dtype, x.device]}


def _loads_in_bounds(path):
    """Both readers refuse the file, or give tensors that lie in their storages."""
    loaded = attempt(lamina.load, path, errors=(pickle.UnpicklingError, DeviceError), naming=path.name)
    named = attempt(lamina.io.load_tensors, path, errors=FormatError, naming=path.name)
    for x in tensors_in([loaded, named]):
        low, high = (x._offset + bound * x.element_size() for bound in layout.span(x.shape, x.stride()))
        assert not x.numel() or 0 <= low < high <= x._storage.nbytes
    return loaded


@fuzzer(500)
def pt_bytes(folder):
    """Checksums make it all or nothing."""
    lamina.save(saved := _saved_object(), path := folder / "x.pt")
    whole = path.read_bytes()

    def case(chance):
        if (loaded := _loads_in_bounds(rewrite(path, spoiled_bytes(chance, whole)))) is not None:
            lamina.testing.assert_close(loaded["tensors"], saved["tensors"], rtol=0, atol=0)
            assert loaded["others"] == saved["others"]
        return loaded is not None

    return case


def with_pickle(path, pickled):
    """A well-formed `.pt` file, whose pickle is what a function makes of the sample's."""
    lamina.save(_saved_object(), sample := io.BytesIO())
    with zipfile.ZipFile(sample) as archive:
        records = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    write_archive(file := io.BytesIO(), records | {"data.pkl": pickled(records["data.pkl"])})
    return rewrite(path, file.getvalue())


def _spoiled_pickle(chance, whole):
    """Whole instructions are changed, so that the rest can still be read."""
    operations = list(pickletools.genops(whole))
    ends = [start for _, _, start in operations[1:]] + [len(whole)]
    pieces = [whole[start:end] for (_, _, start), end in zip(operations, ends)]
    numbers = [n for n, (_, argument, _) in enumerate(operations) if n and isinstance(argument, int)]
    for _ in range(chance.choice([1, 1, 2, 3])):
        at, number = chance.randrange(len(pieces)), pickle.dumps(chance.choice([-1, *ODD_NUMBERS]), 2)[2:-1]
        other = chance.choice([chance.choice(pieces), bytes([chance.choice([*pickle._Unpickler.dispatch])]), b""])
        if chance.random() < 0.5:
            pieces[chance.choice(numbers)] = number
        else:
            pieces[at] = chance.choice([other, other + pieces[at]])
    return b"".join(pieces)


@fuzzer(600)
def pt_pickle(folder):
    def case(chance):
        return _loads_in_bounds(with_pickle(folder / "x.pt", lambda x: _spoiled_pickle(chance, x))) is not None

    return case


@fuzzer(400)
def legacy_pt_bytes(folder):
    whole = (Path(__file__).parents[1] / "io" / "legacy.bin").read_bytes()
    return lambda chance: _loads_in_bounds(rewrite(folder / "x.bin", spoiled_bytes(chance, whole))) is not None


@fuzzer(300)
def checkpoint_contents(folder):
    """A checkpoint from the middle of an epoch, with right checksums and wrong contents."""

    def learner(directory, **options):
        return runs.learner(directory, metrics=["accuracy"], compile=False, progress=False, log_every=3, **options)

    attempt(
        learner(folder / "first", checkpoint_seconds=0, callbacks=[runs.At(8)]).fit, runs.loader(), 2, errors=runs.Crash
    )
    state, run = lamina.load(folder / "first" / (name := "checkpoint-00000007.pt")), folder / "run"
    (whole := learner(None)).fit(runs.loader(), 2)

    def case(chance):
        shutil.rmtree(run, ignore_errors=True)
        run.mkdir()
        contents, path = spoiled_tree(chance, state, [lamina.ones(3), lamina.ones(()), (1, 2), b"x"])
        print(path, end=" ")
        lamina.save(contents, run / name)
        # What an optimizer, a schedule or a metric has stored is its own affair, as in PyTorch.
        is_foreign = (path[0] in ("optimizer", "schedule") and len(path) > 1) or "accuracy" in path[:-1]
        errors, naming = (Exception, "") if is_foreign else (ResumeError, str(run))
        if attempt((resumed := learner(run)).fit, runs.loader(), 2, errors=errors, naming=naming) is None:
            assert is_foreign or [*run.iterdir()] == [run / name]
            return False
        is_another_run = is_foreign or path[0] in ("processes", "epoch", "is_stopped", "schedule")
        assert is_another_run or runs.bits(resumed) == runs.bits(whole)
        return True

    return case


@fuzzer(250)
def adapter_files(folder):
    def base():
        lamina.manual_seed(0)
        return nn.Sequential(nn.Linear(4, 6, device="reference"), nn.Linear(6, 3, device="reference"))

    trained, x = models.add_adapters(base(), 2, alpha=4), draw(5, 4, dtype=lamina.float32)
    for layer in trained:
        nn.init.normal_(layer.lora_B)
    models.save_adapters(trained, folder)
    config_path, weights_path = folder / "adapter_config.json", folder / "adapter_model.safetensors"
    config = json.loads(config_path.read_text()) | {"alpha_pattern": {"1": 4}, "use_rslora": False}
    tensors, weights = lamina.io.load_tensors(weights_path), weights_path.read_bytes()
    odd_tensors = [lamina.ones(2, 4, dtype=lamina.complex64), lamina.ones(2, 4, dtype=lamina.bool), draw(0, 4), draw(2)]

    def case(chance):
        changed, (key, *_) = spoiled_tree(chance, config, [{"(": 1}, {"0": -1}, {"0{99999999999}": 1}, {"": None}])
        text = json.dumps(changed).encode()
        rewrite(weights_path, weights)
        if (kind := chance.randrange(5)) == 0:
            text = chance.choice([spoiled_bytes(chance, text), b"[" * 100_000, b"[]"])
        elif kind == 1:
            name = chance.choice([*tensors, "base_model.model.0.base_layer.weight"])
            lamina.io.save_tensors(weights_path, tensors | {name: chance.choice(odd_tensors)})
            text = json.dumps(config).encode()
        rewrite(config_path, text)
        errors, model = (models.ModelError, SourceError), base()
        if attempt(models.load_adapters, model, folder, errors=errors, naming=folder.name) is None:
            assert all(type(layer) is nn.Linear and layer.weight.requires_grad for layer in model)
            return False
        assert kind != 1, "a tensor that is no matrix of the adapter was taken for one"
        if kind > 1 and key not in ("lora_alpha", "alpha_pattern", "use_rslora"):
            assert_close(model.eval()(x), trained(x))
        return True

    return case


@fuzzer(1200)
def einsum_equations(folder):
    """NumPy is the judge of each equation that it reads as PyTorch does."""
    equations = "ij,jk->ik", "iij,j", "...i,i...->...", "(ab,bc),cd->da", "bij,bjk,k->b", "i,j,k", "a...b,b->a...", "ii"

    def case(chance):
        text, sizes = chance.choice(equations), {label: chance.choice([0, 1, 2, 2, 3, 3]) for label in "abcdijkA."}
        for _ in range(chance.choice([0, 1, 1, 2, 3])):
            at, piece = chance.randrange(len(text) + 1), chance.choice([*"abijA,,.->() é1\0", "...", "->", "", ""])
            text = text[:at] + piece + text[at + chance.randrange(2) :]
        terms = text.partition("->")[0].replace("...", ".").split(",")
        shapes = [[sizes.get(x, 2) + (chance.random() < 0.02) for x in term if x not in "() "] for term in terms]
        operands = [draw(*shape, seed=n) for n, shape in enumerate(shapes)]
        print(repr(text), shapes, end=" ")
        ours = attempt(lambda: lamina.einsum(text, *operands), errors=(EquationError, ShapeError), naming="einsum")
        plain = text.translate(str.maketrans("é1", "zB", "() ")).replace("B", "0" if "->" not in text else "B")
        expected = attempt(np.einsum, plain, *[x.numpy() for x in operands], errors=ValueError)
        if ours is not None and expected is not None:
            assert_close(ours, expected)
        elif ours is None:  # parentheses are Lamina's own, and NumPy ends its text at a zero
            assert expected is None or {*text} & {*"()\0"}
        else:  # NumPy does not sum over an ellipsis
            assert "..." in text.replace(" ", "") or "1" in text
        return ours is not None

    return case
