"""How time and memory grow when a job is made ten times larger: its batch, depth, graph, operands or context.

Each row has a fresh process with one thread. It runs a tiny job, which loads the kernels, and then the job at one and
at ten times its size. Times are CPU times. Memory is the peak resident size above that after the tiny job, so linear
growth gives a factor a little over 10. Attention does a hundred times the arithmetic on ten times the context.
"""

import gc
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from time import process_time

import networks
import opt_einsum
from report import describe_machine, duration, new_parser, peak_resident_bytes, positive, print_row, write_json
from suites import adamw, integers, normal

import lamina
from lamina import models, nn

FACTOR = 10
MODES = {
    "eager": lambda function, *inputs: partial(function, *inputs),
    "compiled": lambda function, *inputs: partial(lamina.compile(function), *inputs),
    "traced": lambda function, *inputs: partial(lamina.trace(function, *inputs), *inputs),
}

# A job takes a size, and returns a function and its inputs.


def training(model, inputs, labels):
    return (
        networks.training_step(lamina, model, adamw(lamina, model.parameters())),
        inputs,
        integers(lamina, 10, labels),
    )


def with_gradients(function, *inputs):
    return lambda *inputs: lamina.autograd.grad(function(*inputs).sum(), inputs), *[x.requires_grad_() for x in inputs]


def cnn(batch):
    return training(networks.small_cnn(lamina), normal(lamina, (batch, 3, 32, 32)), batch)


def transformer(layers=1, context=16):
    model = networks.transformer(lamina, width=64, heads=2, layers=layers, context=context)
    return training(model, integers(lamina, 96, (2, context)), 2 * context)


def convolutions(count):
    layers = [layer for _ in range(count) for layer in (*networks.normalized_convolution(lamina, 32, 32, 3), nn.ReLU())]
    return lamina.no_grad()(nn.Sequential(*layers).eval().forward), normal(lamina, (2, 32, 16, 16))


def chain(length):
    def run(x, y):
        for _ in range(length // 3):
            x = (x * y).tanh() + y
        return x

    return with_gradients(run, normal(lamina, 1024), normal(lamina, 1024, 1))


def recurrence(steps):
    def run(x, weight):
        states = [x[0]]
        for each in x.unbind():
            states.append((each + states[-1] @ weight).tanh())
        return lamina.stack(states)

    return with_gradients(run, normal(lamina, (steps, 16, 64)), normal(lamina, (64, 64)) / 8)


def indexed_recurrence(steps):
    def run(x, weight):
        states, state = lamina.zeros_like(x), x[0]
        for step in range(steps):
            states[step] = state = (x[step] + state @ weight).tanh()
        return states

    return with_gradients(run, normal(lamina, (steps, 16, 64)), normal(lamina, (64, 64)) / 8)


def optimizer(count):
    parameters = [nn.Parameter(normal(lamina, 1024)) for _ in range(count)]
    for each in parameters:
        each.grad = normal(lamina, 1024)
    update = adamw(lamina, parameters)
    return (lambda: (nn.utils.clip_grad_norm_(parameters, 1.0), update.step()),)


def joined(join, count):
    return with_gradients(lambda *parts: join(parts).square(), *[normal(lamina, (16, 64)) for _ in range(count)])


def einsum(count):
    equation = ",".join(opt_einsum.get_symbol(n) + opt_einsum.get_symbol(n + 1) for n in range(count))
    return with_gradients(partial(lamina.einsum, equation), *[normal(lamina, (32, 32)) / 6 for _ in range(count)])


def generation(context):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = models.Llama(models.LlamaConfig(vocab_size=256, max_position_embeddings=context + 8, **sizes)).eval()
    return (lambda: model.generate(lamina.randint(256, (context,)), max_new_tokens=8, ignore_eos=True),)


BOTH = "eager", "compiled"
JOBS = {
    "batch: CNN": (cnn, 16, BOTH),
    "depth: transformer": (transformer, 4, BOTH),
    "depth: convolutions": (convolutions, 10, MODES),
    "graph: chain": (chain, 300, MODES),
    "graph: recurrence": (recurrence, 50, MODES),
    "graph: indexed loop": (indexed_recurrence, 50, BOTH),
    "operands: optimizer": (optimizer, 50, BOTH),
    "operands: cat": (partial(joined, lamina.cat), 200, BOTH),
    "operands: stack": (partial(joined, lamina.stack), 200, BOTH),
    "operands: sum": (partial(joined, sum), 200, BOTH),
    "operands: einsum": (einsum, 30, BOTH),
    "context: transformer": (partial(transformer, 1), 256, BOTH),
    "context: generation": (generation, 512, ["eager"]),
}


def timed(function):
    gc.collect()
    start, result = process_time(), function()
    return process_time() - start, result


def call_times(mode, job, calls):
    """Of tracing and two calls, since an optimizer's second step is a new program too; and of the best later call."""
    tracing, function = timed(lambda: MODES[mode](*job))
    first, second, *later = (timed(function)[0] for _ in range(2 + calls))
    return tracing + first + second, min(later)


def measure(name, mode, calls):
    """Each figure at the job's size, and at ten times that."""
    lamina.set_num_threads(1)
    job, size, _ = JOBS[name]
    MODES[mode](*job(max(size // FACTOR, 2)))()
    before, figures = peak_resident_bytes() or 0, []
    for each in (size, FACTOR * size):
        first, later = call_times(mode, job(each), calls)
        figures.append((first, later, (peak_resident_bytes() or 0) - before))
    return dict(zip(("first_two_calls_s", "later_call_s", "peak_bytes"), zip(*figures)))


def cell(small, large, text):
    return f"{text(large)}, {large / small:4.1f}x" if small else text(large)


def main():
    parser = new_parser(__doc__, has_threads=False)
    parser.add_argument("--only", default="", help="run the rows whose names hold this")
    parser.add_argument(
        "--calls", type=positive, default=3, help="later calls to take the best of; default: %(default)s"
    )
    options = parser.parse_args()
    cases = {f"{name}, {mode}": (name, mode) for name, (*_, modes) in JOBS.items() for mode in modes}
    if not (cases := {title: case for title, case in cases.items() if options.only.lower() in title.lower()}):
        parser.error(f"no row's name holds {options.only!r}")

    machine, rows = describe_machine(1), {}
    print()
    print_row(f"AT {FACTOR} TIMES THE SIZE", ["first two calls", "a later call", "memory"])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        for title, case in cases.items():
            rows[title] = processes.submit(measure, *case, options.calls).result()
            texts = duration, duration, lambda count: f"{count / 1e6:.0f} MB"
            print_row(title, [cell(*pair, text) for pair, text in zip(rows[title].values(), texts)])
    write_json(options.json, machine | {"factor": FACTOR, "rows": rows})


if __name__ == "__main__":
    main()
