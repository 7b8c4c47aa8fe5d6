"""What a model loses in int8, measured against the same model in float32.

An image classifier takes a folder of images, and any other model a text file, with one text on each line. The first few
inputs calibrate a copy of the model, and are left out of every figure. A language model gives its perplexity on the
other lines.
"""

import copy
from pathlib import Path

from report import new_parser, positive, print_row, write_json

import lamina
from lamina.models.generation.language_model import LanguageModel
from lamina.models.perplexity import perplexity


def measured(model, inputs):
    if isinstance(model, LanguageModel):
        return perplexity(model, "\n".join(inputs)).value
    if hasattr(model, "embed") and model.config.head is None:
        return model.embed(inputs)
    return [ranking[0][0] for ranking in model.classify(inputs, top_k=1)]


def compared(ours, exact):
    if isinstance(exact, float):
        return {"perplexity": ours, "float32's perplexity": exact}
    if isinstance(exact, list):
        return {"same top label": sum(a == b for a, b in zip(ours, exact)) / len(exact)}
    cosines = lamina.cosine_similarity(ours, exact)
    return {"mean cosine": cosines.mean().item(), "least cosine": cosines.min().item()}


def batch_of(model, given):
    return model.preprocess(given) if isinstance(given, Path) else lamina.tensor([model.tokenizer.encode(given)])


def main():
    parser = new_parser(__doc__, has_threads=False)
    parser.add_argument("model")
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--calibration", type=positive, default=16, help="how many inputs; default: %(default)s")
    options = parser.parse_args()
    path, count, model = options.inputs, options.calibration, lamina.models.load(options.model)
    inputs = sorted(path.iterdir()) if path.is_dir() else path.read_text(encoding="utf-8-sig").splitlines()
    if len(inputs) <= count:
        parser.error(f"{path} has {len(inputs)} inputs, and calibration takes {count}")
    exact, figures = measured(model, inputs[count:]), {}
    for name, batches in ("int8", None), ("int8, calibrated", [batch_of(model, x) for x in inputs[:count]]):
        quantized = lamina.quant.quantize(copy.deepcopy(model), "int8", calibration=batches)
        figures[name] = compared(measured(quantized, inputs[count:]), exact)
        print_row(name, [f" {key} {figure:.4f}" for key, figure in figures[name].items()])
    write_json(options.json, {"model": options.model, "inputs": len(inputs) - count, "figures": figures})


if __name__ == "__main__":
    main()
