"""Inference with published models: Lamina beside those of PyTorch, ONNX Runtime and OpenVINO that are installed.

Lamina loads each model itself. The peers need `transformers` and PyTorch, and the two runtimes also `onnx`, to which
PyTorch exports the model. They compute in float32. A ratio is the fastest peer's time over that of Lamina compiled, in
float32 and in int8. Results in float32 must agree; `accuracy.py` measures what int8 loses.
"""

import importlib.util
import io
import warnings
from statistics import geometric_mean, median

import numpy as np
from report import describe_machine, duration, new_parser, positive, print_row, write_json
from run import Case, check_agreement
from sides import HAS_TORCH, Side, take_turns, workers_for

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
# A model's name on the hub, its class in `transformers`, and the shape of its input.
MODELS = {
    "ResNet-50": ("microsoft/resnet-50", "AutoModelForImageClassification", (1, 3, 224, 224)),
    "ViT-B/16": ("google/vit-base-patch16-224", "AutoModelForImageClassification", (1, 3, 224, 224)),
    "MiniLM-L6, 1 × 16": (MINI_LM, "AutoModel", (1, 16)),
    "MiniLM-L6, 16 × 64": (MINI_LM, "AutoModel", (16, 64)),
    "DistilBERT, 4 × 128": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "AutoModelForSequenceClassification",
        (4, 128),
    ),
}


def example(shape):
    rng = np.random.default_rng(0)
    return rng.standard_normal(shape, np.float32) if len(shape) == 4 else rng.integers(1000, 20000, shape)


def in_lamina(side, name, x):
    lamina = side.module
    model, x = lamina.models.load(name), lamina.from_numpy(x)
    if side.quantization:
        lamina.quant.quantize(model, side.quantization, calibration=[x] if x.ndim == 4 else None)
    run = side.wrap(model, trains=False)
    return lambda: run(x)


def in_onnxruntime(exported, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(exported.getvalue(), options)
    return lambda x: session.run(None, {"x": x})[0]


def in_openvino(exported, threads):
    import openvino

    core, settings = openvino.Core(), {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(core.read_model(exported), "CPU", settings).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True)[0]


RUNTIMES = {"ONNX Runtime": ("onnxruntime", in_onnxruntime), "OpenVINO": ("openvino", in_openvino)}


def in_peer(side, name, kind, x):
    import torch
    import transformers

    class FirstOutput(torch.nn.Sequential):
        def forward(self, x):
            return self[0](x)[0]

    transformers.logging.disable_progress_bar()
    model, given = FirstOutput(getattr(transformers, kind).from_pretrained(name)).eval(), torch.from_numpy(x)
    if not side.runtime:
        run = side.wrap(model, trains=False)
        return lambda: run(given)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (given,), exported := io.BytesIO(), dynamo=False, input_names=["x"])
    run = RUNTIMES[side.runtime][1](exported, torch.get_num_threads())
    return lambda: torch.from_numpy(run(x))


class Published(Case):
    def __init__(self, side, name, kind, shape):
        x, self.calls = example(shape), 1
        self.function = in_lamina(side, name, x) if side.library == "lamina" else in_peer(side, name, kind, x)


def installed_peers():
    has = importlib.util.find_spec
    if not (HAS_TORCH and has("transformers")):
        return []
    runtimes = [name for name, (module, _) in RUNTIMES.items() if has(module) and has("onnx")]
    return [Side("torch"), *[Side("torch", runtime=name) for name in runtimes]]


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--only", default="", help="run the models whose names hold this")
    parser.add_argument("--rounds", type=positive, default=7, help="turns for each side; default: %(default)s")
    parser.add_argument("--seconds", type=float, default=0.3, help="the length of a turn; default: %(default)s")
    options = parser.parse_args()
    if not (names := [name for name in MODELS if options.only.lower() in name.lower()]):
        parser.error(f"no model's name holds {options.only!r}")
    machine, peers, rows = describe_machine(options.threads), installed_peers(), {}
    compiled = [Side("lamina", compiles=True, quantization=each) for each in (None, "int8")]
    sides = [*peers, Side("lamina"), *compiled]
    print_row("", [*sides, *["ratio", "int8's ratio"] * bool(peers)])
    for name in names:
        with workers_for(sides, options.threads) as workers:
            for worker in workers:
                worker.begin(Published, *MODELS[name])
            results = {worker.side: worker.ask("warm_up") for worker in workers}
            check_agreement(name, {side: x for side, x in results.items() if not side.quantization})
            turns = take_turns(workers, options.rounds, "time", options.seconds)
        times = {side: median(seconds) for side, seconds in turns.items()}
        ratios = [min(map(times.get, peers)) / times[side] for side in compiled] if peers else []
        print_row(name, [*map(duration, times.values()), *[f"{ratio:.2f}" for ratio in ratios]])
        rows[name] = {"seconds": {str(side): seconds for side, seconds in times.items()}, "ratios": ratios}
    means = [f"{geometric_mean(column):.2f}" for column in zip(*[row["ratios"] for row in rows.values()])]
    if means:
        print_row("geometric mean", [""] * len(sides) + means)
    write_json(options.json, machine | {"models": rows})


if __name__ == "__main__":
    main()
