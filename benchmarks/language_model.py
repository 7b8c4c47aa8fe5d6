"""A GGUF language model in Lamina and, if llama-cpp-python is installed, in llama.cpp: start-up, memory and speed.

Each side has a fresh process. Prompts are random tokens. Both sides sample with llama.cpp's default settings. Build
llama-cpp-python on the machine itself, since a ready-made one may lack its vector instructions. The last lines give
the rate of Lamina's products in prefill, and of its reading of weights in decoding, as shares of the machine's peaks.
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
from limits import add_peaks_option, limit_text, peaks_for, rate_against
from report import describe_machine, new_parser, peak_resident_bytes, positive, print_row, write_json
from sides import SETTLING_SECONDS

TEMPERATURE, TOP_K, TOP_P, MIN_P = 0.8, 40, 0.95, 0.05
NEW_TOKENS = 32


def in_lamina(path, context, threads, cache):
    import lamina

    lamina.set_num_threads(threads)
    model = lamina.models.load(path, context=context, cache_dtype=getattr(lamina, cache))
    model.tokenizer  # noqa: B018  (llama.cpp loads its own too)
    settings = {"temperature": TEMPERATURE, "top_k": TOP_K, "top_p": TOP_P, "min_p": MIN_P}
    return lambda ids: model.stream(ids, max_new_tokens=None, ignore_eos=True, **settings)


def in_llama_cpp(path, context, threads, cache):
    from llama_cpp import GGML_TYPE_F16, GGML_TYPE_Q8_0, Llama

    types = dict.fromkeys(["type_k", "type_v"], GGML_TYPE_Q8_0 if cache == "int8" else GGML_TYPE_F16)
    model = Llama(
        path, n_ctx=context, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False, **types
    )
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
    """Tokens a second for the prompt, and for those that follow it."""
    began, tokens = perf_counter(), _stream(prompt)
    next(tokens)
    prefilled = perf_counter()
    count = len(list(islice(tokens, NEW_TOKENS)))
    return len(prompt) / (prefilled - began), count / (perf_counter() - prefilled)


def work(prompt):
    """The operations in reading a new prompt, and the bytes of weights that one more token takes."""
    from work import Work  # it imports Lamina, which llama.cpp's process must not

    tokens = _stream(prompt)
    with Work() as prefill:
        next(tokens)
    next(tokens)
    with Work() as decode:
        next(tokens)
    return prefill.operations, decode.weight_bytes or decode.bytes


def main():
    parser = new_parser(__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--prompt", type=positive, default=256, help="its tokens; default: %(default)s")
    parser.add_argument("--rounds", type=positive, default=3, help="default: %(default)s")
    parser.add_argument("--cache", choices=["float16", "int8"], default="float16", help="default: %(default)s")
    parser.add_argument("--name", help="what the chart calls the model; default: the file's name")
    add_peaks_option(parser)
    options = parser.parse_args()
    machine, peaks = describe_machine(options.threads), peaks_for(options)
    sides = {"Lamina": in_lamina} | ({"llama.cpp": in_llama_cpp} if importlib.util.find_spec("llama_cpp") else {})
    # Each round has its own, so that neither side finds it in its cache.
    counted, *prompts = np.random.default_rng(0).integers(200, 20000, (1 + options.rounds, options.prompt)).tolist()

    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in sides}

        def ask(name, *call):
            sleep(SETTLING_SECONDS)
            return processes[name].submit(*call).result()

        arguments = str(options.file), options.prompt + 2 * NEW_TOKENS, options.threads, options.cache
        figures = {name: ask(name, start, side, *arguments) for name, side in sides.items()}
        rounds = [{name: ask(name, rates, prompt) for name in sides} for prompt in prompts]
        operations, nbytes = ask("Lamina", work, counted)
    for name, column in figures.items():
        column["prefill, tokens a second"] = statistics.median(each[name][0] for each in rounds)
        column["decode, tokens a second"] = statistics.median(each[name][1] for each in rounds)

    print()
    print_row(f"{options.file.name}, {options.file.stat().st_size / 1e6:.0f} MB", figures)
    for key in figures["Lamina"]:
        print_row(key, [f"{column[key]:.1f}" for column in figures.values()])
    ours = figures["Lamina"]
    limits = {
        "prefill": rate_against(peaks, "GFLOP/s", operations, options.prompt / ours["prefill, tokens a second"]),
        "decode": rate_against(peaks, "GB/s", nbytes, 1 / ours["decode, tokens a second"]),
    }
    for phase, limit in limits.items():
        print_row(f"{phase}, of the limit", [limit_text(limit)])
    settings = {"file": options.file.name, "name": options.name or options.file.stem, "prompt": options.prompt}
    write_json(options.json, machine | settings | {"peaks": peaks, "figures": figures, "limits": limits})


if __name__ == "__main__":
    main()
