"""Time Lamina on a GPU, beside PyTorch where that is installed and can use the same one.

A time is the median over rounds in which the sides take turns, and includes waiting for the GPU. A ratio is the time of
PyTorch's faster mode over that of Lamina's compiled one. The sides' results must agree, or the run fails.
"""

import sys
from functools import partial
from statistics import median
from time import perf_counter

import networks
from report import duration, new_parser, positive, print_row, write_json
from run import check_agreement
from sides import HAS_TORCH, Side, take_turns, workers_for
from suites import integers, normal


def op(function, *shapes):
    def case(side, device, scale):
        t, sized = side.module, [[max(size // scale, 1) for size in shape] for shape in shapes]
        operands = [normal(t, shape, seed).to(device) for seed, shape in enumerate(sized)]
        return partial(side.wrap(partial(function, t), trains=False), *operands)

    return case


def gpt(side, device, scale):
    t, width, context, batch = side.module, 384 // scale, 256 // scale, max(16 // scale, 1)
    model = networks.draw_weights(t, networks.transformer(t, 96, width, 6, max(6 // scale, 1), context)).to(device)
    step = networks.training_step(t, model, t.optim.AdamW(model.parameters(), lr=1e-5))
    return partial(
        side.wrap(step), integers(t, 96, (batch, context)).to(device), integers(t, 96, batch * context).to(device)
    )


def cnn(side, device, scale):
    t, batch = side.module, max(256 // scale**2, 2)
    model = networks.draw_weights(t, networks.small_cnn(t)).to(device)
    step = networks.training_step(t, model, t.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9))
    return partial(side.wrap(step), normal(t, (batch, 3, 32, 32)).to(device), integers(t, 10, batch).to(device))


SQUARE, HEADS = (4096, 4096), (8, 16, 1024, 64)

CASES = {
    "GELU of a sum": op(lambda t, x, y: t.nn.functional.gelu(x + y), SQUARE, SQUARE),
    "softmax": op(lambda t, x: x.softmax(-1), SQUARE),
    "matrix product": op(lambda t, a, b: a @ b, SQUARE, SQUARE),
    "causal attention": op(
        lambda t, *operands: t.nn.functional.scaled_dot_product_attention(*operands, is_causal=True), *[HEADS] * 3
    ),
    "small CNN, training": cnn,
    "GPT, training": gpt,
}


def pytorchs_device():
    import torch

    torch.backends.cudnn.allow_tf32 = False  # so that both sides multiply float32s
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else None


class Case:
    """One case in one side's process."""

    def __init__(self, side, name, device, scale):
        self.function = CASES[name](side, pytorchs_device() if side.library == "torch" else device, scale)

    def warm_up(self):
        for _ in range(3):
            result = self.function()
        return result.detach().cpu().numpy()

    def time(self, calls):
        start = perf_counter()
        for _ in range(calls):
            result = self.function()
        result.flatten()[0].item()  # which waits
        return (perf_counter() - start) / calls


def main():
    import lamina

    parser = new_parser(__doc__)
    parser.add_argument("--device", help="default: the GPU that Lamina prefers, if it is not emulated")
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    parser.add_argument("--scale", type=positive, default=1, choices=(1, 2, 4, 8, 16), help="divide sizes by this")
    parser.add_argument("--torch-compile", action="store_true", help="time torch.compile too")
    options = parser.parse_args()
    if (device := options.device or lamina.accelerator.current_accelerator()) is None:
        return print("There is no GPU here but for emulated ones, so nothing is timed.")
    if not (device := lamina.empty(0, device=device).device).is_accelerator:
        sys.exit(f"{device} is not a GPU; run.py times the CPU")
    print(f"Device: {device} ({device.accelerator.description})")

    has_peer = HAS_TORCH and not device.accelerator.is_software and pytorchs_device() is not None
    peers = [Side("torch"), Side("torch", compiles=True)][: has_peer * (1 + options.torch_compile)]
    sides, rows = [*peers, Side("lamina"), Side("lamina", compiles=True)], {}
    print_row("", [*sides, "ratio" * has_peer])
    with workers_for(sides, options.threads) as workers:
        for name in [name for name in CASES if options.only.lower() in name.lower()]:
            for worker in workers:
                worker.begin(Case, name, str(device), options.scale)
            check_agreement(name, {worker.side: worker.ask("warm_up") for worker in workers})
            seconds = {side: median(times) for side, times in take_turns(workers, 5, "time", 10).items()}
            ratio = min(seconds[side] for side in peers) / seconds[sides[-1]] if peers else None
            print_row(name, [*map(duration, seconds.values()), f"{ratio:.2f}" if ratio else ""])
            rows[name] = {"seconds": {str(side): each for side, each in seconds.items()}, "ratio": ratio}
    write_json(options.json, {"device": device.accelerator.description, "cases": rows})


if __name__ == "__main__":
    main()
