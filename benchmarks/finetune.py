"""LoRA training steps in Lamina and, if they are installed, in PyTorch with PEFT: tokens a second, and memory.

Each side has a fresh process, and takes the same batches of random tokens: records of varying length, whose second half
is the answer. A step is forward, backward, clipping and AdamW, with adapters on every projection. PEFT runs in float32,
with the records packed into one row as Lamina has them, or with `--padded` in a row each. Padding is not counted.
"""

import importlib.util
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from time import perf_counter, sleep

import numpy as np
from report import describe_machine, new_parser, peak_resident_bytes, positive, print_row, write_json
from sides import SETTLING_SECONDS

RANK, RATE, IGNORE_INDEX = 16, 1e-4, -100


def in_lamina(options, rows):
    import lamina
    from lamina.train.finetuning.answer_loss import answer_loss, needs_checkpointing
    from lamina.train.finetuning.examples import Example
    from lamina.train.finetuning.packing import Packs

    lamina.set_num_threads(options.threads)
    model = lamina.models.add_adapters(lamina.models.load(options.model, quantization=options.quantization), RANK)
    adapters = [x for x in model.train().parameters() if x.requires_grad]
    optimizer = lamina.optim.AdamW(adapters, RATE)
    packs = Packs([Example(*record) for row in rows for record in row], options.tokens)
    checkpointing = needs_checkpointing(model, packs.shapes[0][0])

    @lamina.compile
    def step(pack):
        loss = answer_loss(model, pack, checkpointing)
        loss.backward()
        lamina.nn.utils.clip_grad_norm_(adapters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return lambda number: step(packs[number]).item()


def in_peft(options, rows):
    import peft
    import torch
    import transformers

    torch.set_num_threads(options.threads)
    base = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    config = peft.LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(base, config).train()
    adapters = [x for x in model.parameters() if x.requires_grad]
    optimizer = torch.optim.AdamW(adapters, RATE, fused=True)
    padded = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)

    def step(number):
        ids = [torch.tensor(ids) for ids, _ in rows[number]]
        labels = [torch.tensor(np.where(is_learned, ids, IGNORE_INDEX)) for ids, is_learned in rows[number]]
        if not options.padded:
            batch = {"input_ids": ids, "labels": labels, "position_ids": [torch.arange(len(x)) for x in ids]}
            batch = {name: torch.cat(parts)[None] for name, parts in batch.items()}
        else:  # padding on the right needs no mask, and that is faster
            batch = {"input_ids": padded(ids), "labels": padded(labels, padding_value=IGNORE_INDEX)}
        loss = model(**batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(adapters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def batches(options):
    """For each batch, its records' ids and which of them are learned."""
    from lamina.train.finetuning.examples import Example
    from lamina.train.finetuning.packing import Packs

    rng, examples, left = np.random.default_rng(0), [], (options.steps + 1) * options.tokens
    while (length := int(rng.integers(options.lengths[0], options.lengths[1] + 1))) <= left:
        examples.append(Example(rng.integers(200, 20000, length + 1), np.arange(length + 1) > length // 2))
        left -= length
    return [list(map(tuple, row)) for row in Packs(examples, options.tokens).rows]


_step = None


def start(side, *arguments):
    global _step
    _step = side(*arguments)


def timed(number):
    began = perf_counter()
    return _step(number), perf_counter() - began


def main():
    parser = new_parser(__doc__)
    parser.add_argument(
        "model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a GGUF file has no peer"
    )
    parser.add_argument("--quantization", default="stored", help="Lamina's; default: %(default)s")
    parser.add_argument("--tokens", type=positive, default=512, help="in a batch; default: %(default)s")
    parser.add_argument("--lengths", type=positive, nargs=2, default=(32, 128), help="of records; default: 32 128")
    parser.add_argument("--steps", type=positive, default=5, help="timed ones; default: %(default)s")
    parser.add_argument("--padded", action="store_true", help="give PEFT a row for each record")
    options = parser.parse_args()
    machine, rows, sides = describe_machine(options.threads), batches(options), {"Lamina": in_lamina}
    if importlib.util.find_spec("peft") and not options.model.endswith(".gguf"):
        sides["PEFT"] = in_peft

    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        processes = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in sides}

        def ask(name, *call):
            sleep(SETTLING_SECONDS)
            return processes[name].submit(*call).result()

        for started in [processes[name].submit(start, side, options, rows) for name, side in sides.items()]:
            started.result()
        first = {name: ask(name, timed, 0) for name in sides}
        ask("Lamina", timed, 0)  # now that the optimizer has a state, this is another program
        steps = [{name: ask(name, timed, number) for name in sides} for number in range(1, len(rows))]
        peaks = {name: ask(name, peak_resident_bytes) for name in sides}

    tokens = [sum(len(ids) - 1 for ids, _ in row) for row in rows[1:]]
    figures = {
        name: {
            "first step's loss": first[name][0],
            "first step, s": first[name][1],
            "tokens a second": statistics.median(count / step[name][1] for count, step in zip(tokens, steps)),
        }
        | ({"peak memory, MB": peaks[name] / 1e6} if peaks[name] else {})
        for name in sides
    }
    print()
    print_row(f"batches of {options.tokens} tokens", figures)
    for key in figures["Lamina"]:
        print_row(key, [f"{column[key]:.{4 if 'loss' in key else 1}f}" for column in figures.values()])
    write_json(options.json, machine | {"model": options.model, "tokens": options.tokens, "figures": figures})


if __name__ == "__main__":
    main()
