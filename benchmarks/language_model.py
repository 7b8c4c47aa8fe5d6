"""A GGUF language model in Lamina and, if llama-cpp-python is installed, in llama.cpp: start-up, memory and speed.

Each side has a fresh process. Prompts are random tokens. Both sides sample with llama.cpp's default settings. Build
llama-cpp-python on the machine itself, since a ready-made one may lack its vector instructions.
"""

import importlib.util
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
from report import describe_machine, new_parser, peak_resident_bytes, positive, print_row, write_json
from sides import SETTLING_SECONDS

TEMPERATURE, TOP_K, TOP_P, MIN_P = 0.8, 40, 0.95, 0.05
NEW_TOKENS = 32


def in_lamina(path, context, threads):
    import lamina

    lamina.set_num_threads(threads)
    model = lamina.models.load(path, context=context)
    model.tokenizer  # noqa: B018  (llama.cpp loads its own too)
    settings = {"temperature": TEMPERATURE, "top_k": TOP_K, "top_p": TOP_P, "min_p": MIN_P}
    return lambda ids: model.stream(ids, max_new_tokens=None, ignore_eos=True, **settings)


def in_llama_cpp(path, context, threads):
    from llama_cpp import Llama

    model = Llama(path, n_ctx=context, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False)
    return lambda ids: model.generate(ids, temp=TEMPERATURE, top_k=TOP_K, top_p=TOP_P, min_p=MIN_P)


_stream = None


def start(side, *arguments):
    global _stream
    began = perf_counter()
    _stream = side(*arguments)
    tokens = _stream(list(range(100, 108)))
    next(tokens)
    first = perf_counter() - began
    next(tokens)
    figures = {"first token, with import, s": first, "second token, s": perf_counter() - began - first}
    return figures | ({"peak memory, MB": peak / 1e6} if (peak := peak_resident_bytes()) else {})


def rates(prompt):
    """Tokens a second for what is new of the prompt, and for those that follow it."""
    began, tokens = perf_counter(), _stream(prompt)
    next(tokens)
    prefilled = perf_counter()
    count = len(list(islice(tokens, NEW_TOKENS)))
    return len(prompt) / (prefilled - began), count / (perf_counter() - prefilled)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--prompt", type=positive, default=256, help="its tokens; default: %(default)s")
    parser.add_argument("--rounds", type=positive, default=5, help="of decoding; default: %(default)s")
    options = parser.parse_args()
    machine = describe_machine(options.threads)
    sides = {"Lamina": in_lamina} | ({"llama.cpp": in_llama_cpp} if importlib.util.find_spec("llama_cpp") else {})
    prompt = np.random.default_rng(0).integers(200, 20000, options.prompt).tolist()

    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in sides}

        def ask(name, *call):
            sleep(SETTLING_SECONDS)
            return processes[name].submit(*call).result()

        arguments = str(options.file), options.prompt + 2 * NEW_TOKENS, options.threads
        figures = {name: ask(name, start, side, *arguments) for name, side in sides.items()}
        # After the first round, both sides find the prompt in their caches.
        rounds = [{name: ask(name, rates, prompt) for name in sides} for _ in range(options.rounds)]
    for name, column in figures.items():
        column["prefill, tokens a second"] = rounds[0][name][0]
        column["decode, tokens a second"] = statistics.median(each[name][1] for each in rounds)

    print()
    print_row(f"{options.file.name}, {options.file.stat().st_size / 1e6:.0f} MB", figures)
    for key in figures["Lamina"]:
        print_row(key, [f"{column[key]:.1f}" for column in figures.values()])
    write_json(options.json, machine | {"file": options.file.name, "prompt": options.prompt, "figures": figures})


if __name__ == "__main__":
    main()
