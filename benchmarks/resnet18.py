"""ResNet-18 on enlarged Fashion-MNIST images in PyTorch and Lamina, eager and compiled: answers, speed and memory.

Every side trains from the same weights on the same batches, and is scored on the same test images. Rounding makes the
runs drift apart, so for inference every side then loads the weights that the first one learned. Each side has a fresh
process for each of the two tasks. The first calls compile, or read what earlier runs left in the libraries' caches;
they are reported apart from the other times, and do count towards peak memory.
"""

import importlib
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import networks
import numpy as np
from report import describe_machine, new_parser, peak_resident_bytes, positive, print_row, write_json
from sides import chosen_sides, take_turns, workers_for

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "examples"))
import fashion_mnist_data  # noqa: E402

WARM_UP_CALLS = 3
TOLERANCE = 1e-3

# What each library imports only when an optimizer is first made. Peak memory is given with and without that.
LATE_IMPORTS = {"torch": ["torch._dynamo"], "lamina": ["lamina.nn", "lamina.optim"]}


class Task:
    """A model in one side's process. Images stay small until their turn, so that they add little to the memory."""

    def __init__(self, side, images, labels, options, late_imports=()):
        self.t, self.size, self.batch = side.module, options.size, options.batch
        self.after_import = peak_resident_bytes()
        for module in late_imports:
            importlib.import_module(module)
        self.after_late_imports = peak_resident_bytes()
        self.model = networks.resnet18(self.t, classes=10)
        self.batches = self.in_batches(images, labels)

    def in_batches(self, images, labels):
        nearest = np.arange(self.size) * 28 // self.size
        for start in range(0, len(images), self.batch):
            enlarged = fashion_mnist_data.standardize(images[start : start + self.batch])[
                ..., nearest[:, None], nearest
            ]
            yield self.t.tensor(enlarged.repeat(3, 1)), self.t.tensor(labels[start : start + self.batch])

    def next_batch(self):
        """The time that the next batch takes, and its result."""
        images, labels = next(self.batches)
        start = perf_counter()
        result = self.run(images, labels).numpy()
        return perf_counter() - start, result

    def memory(self):
        if (peak := peak_resident_bytes()) is None:
            return {}
        return {
            "peak_mb_above_import": (peak - self.after_import) / 1e6,
            "peak_mb_above_late_imports": (peak - self.after_late_imports) / 1e6,
        }


class Training(Task):
    def __init__(self, side, *arguments):
        super().__init__(side, *arguments, late_imports=LATE_IMPORTS[side.library])
        networks.draw_weights(self.t, self.model)
        optimizer = self.t.optim.SGD(self.model.parameters(), lr=0.002, momentum=0.9)
        self.run = side.wrap(networks.training_step(self.t, self.model, optimizer))

    def accuracy(self, images, labels):
        self.model.eval()
        with self.t.no_grad():
            return sum(int((self.model(x).argmax(1) == y).sum()) for x, y in self.in_batches(images, labels)) / len(
                labels
            )

    def save(self, path):
        np.savez(path, **{name: value.numpy() for name, value in self.model.state_dict().items()})


class Inference(Task):
    def __init__(self, side, weights, *arguments):
        super().__init__(side, *arguments)
        with np.load(weights) as stored:
            for name, value in self.model.state_dict().items():  # one by one, so that there is no second copy
                value.copy_(self.t.from_numpy(stored[name]))
        self.predict = side.wrap(self.model.eval().forward, trains=False)

    def run(self, images, labels):
        return self.predict(images)


def measure(workers, calls, batch):
    """By side: the figures for speed and memory, and the results of every call."""
    figures, results = {}, {}
    answers = take_turns(workers, WARM_UP_CALLS + calls, "next_batch")
    for worker in workers:
        seconds, results[worker.side] = map(np.array, zip(*answers[worker.side]))
        steady = seconds[WARM_UP_CALLS:]
        figures[worker.side] = {
            "first_calls_s": seconds[:WARM_UP_CALLS].sum(),
            "p50_ms": 1e3 * np.percentile(steady, 50),
            "p95_ms": 1e3 * np.percentile(steady, 95),
            "images_per_s": batch / steady.mean(),
            **worker.ask("memory"),
        }
    return figures, results


def train(sides, data, test_data, weights, options):
    with workers_for(sides, options.threads) as workers:
        for worker in workers:
            worker.begin(Training, *data, options)
        figures, losses = measure(workers, options.steps, options.batch)
        for worker in workers:
            history = losses[worker.side].tolist()
            scores = {
                "first_loss": history[0],
                "last_loss": history[-1],
                "accuracy": worker.ask("accuracy", *test_data),
            }
            figures[worker.side] |= scores | {"losses": history}
        workers[0].ask("save", weights)
    return figures


def infer(sides, data, weights, options):
    with workers_for(sides, options.threads) as workers:
        for worker in workers:
            worker.begin(Inference, weights, *data, options)
        figures, logits = measure(workers, options.batches, options.batch)
    expected = logits[sides[0]]
    for side in sides:
        figures[side] |= {
            "largest_logit": float(np.abs(logits[side]).max()),
            "largest_logit_difference": float(np.abs(logits[side] - expected).max()),
            "top1_agreement": (logits[side].argmax(-1) == expected.argmax(-1)).mean(),
        }
    return figures


ROWS = {
    "first_calls_s": (f"first {WARM_UP_CALLS} calls, s", ".1f"),
    "p50_ms": ("p50 latency of a batch, ms", ".1f"),
    "p95_ms": ("p95 latency of a batch, ms", ".1f"),
    "images_per_s": ("images a second", ".1f"),
    "peak_mb_above_import": ("peak memory above import, MB", ".0f"),
    "peak_mb_above_late_imports": ("  and above late imports, MB", ".0f"),
    "first_loss": ("first loss", ".4f"),
    "last_loss": ("last loss", ".4f"),
    "accuracy": ("test accuracy", ".1%"),
    "largest_logit_difference": ("largest logit difference", ".1e"),
    "top1_agreement": ("top-1 agreement", ".1%"),
}


def print_table(title, figures):
    print()
    print_row(title, figures)
    for key, (name, style) in ROWS.items():
        if None not in (values := [column.get(key) for column in figures.values()]):
            print_row(name, [format(value, style) for value in values])


def check_agreement(training, inference):
    reference = next(iter(training))
    for side in training:
        if not abs(training[side]["first_loss"] / training[reference]["first_loss"] - 1) <= TOLERANCE:
            sys.exit(f"The first loss of {side} is not that of {reference}.")
        if not inference[side]["largest_logit_difference"] <= TOLERANCE * inference[reference]["largest_logit"]:
            sys.exit(f"The logits of {side} are not those of {reference}.")


def first_images(split, batches, options):
    images, labels = fashion_mnist_data.load(split, options.data)
    chosen = np.arange((WARM_UP_CALLS + batches) * options.batch) % len(images)
    return images[chosen], labels[chosen]


def parse_options():
    parser = new_parser(__doc__, json_path=ROOT / "build" / "resnet18.json")
    parser.add_argument("--size", type=positive, default=224, help="an image's side; default: %(default)s")
    parser.add_argument("--batch", type=positive, default=8, help="default: %(default)s")
    parser.add_argument("--steps", type=positive, default=17, help="timed training steps; default: %(default)s")
    parser.add_argument("--batches", type=positive, default=17, help="timed test batches; default: %(default)s")
    parser.add_argument("--data", type=Path, help="the folder that has Fashion-MNIST, or that is to get it")
    parser.add_argument("--no-torch-compile", dest="torch_compile", action="store_false", help="it warms up slowly")
    return parser.parse_args()


def main():
    options = parse_options()
    results = describe_machine(options.threads)
    sides = chosen_sides([False, True], options.torch_compile)
    data, test_data = first_images("train", options.steps, options), first_images("test", options.batches, options)
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, "weights.npz")
        print_table("TRAINING", training := train(sides, data, test_data, weights, options))
        print_table("INFERENCE", inference := infer(sides, test_data, weights, options))
    settings = {name: getattr(options, name) for name in ("size", "batch", "steps", "batches")}
    results["settings"] = settings | {"warm_up_calls": WARM_UP_CALLS, "reference": str(sides[0])}
    for task, figures in (("training", training), ("inference", inference)):
        results[task] = {str(side): column for side, column in figures.items()}
    write_json(options.json, results)
    check_agreement(training, inference)


if __name__ == "__main__":
    try:
        main()
    except fashion_mnist_data.DatasetError as error:
        sys.exit(str(error))
