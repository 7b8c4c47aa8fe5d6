"""Time Lamina, beside PyTorch where that is installed.

A time is the median over rounds in which the sides take turns. A ratio is the time of PyTorch's faster mode over
Lamina's, so above 1 Lamina is ahead. The suites that compile also time Lamina's eager mode, and give its time over the
compiled one. The sides' results must agree, or the run fails. The last column is Lamina's
arithmetic or memory traffic, whichever limits the case, and its share of the machine's peak.
"""

import gc
import subprocess
import sys
from functools import partial
from statistics import geometric_mean, median
from time import perf_counter

import numpy as np
from limits import add_peaks_option, limit_text, nearest_limit, peaks_for
from report import describe_machine, duration, new_parser, positive, print_row, write_json
from sides import HAS_TORCH, chosen_sides, take_turns, workers_for
from suites import COMPILING, SUITES

TOLERANCE = 1e-3


class Case:
    """One case in one side's process."""

    def __init__(self, side, suite, name):
        self.function, self.calls = SUITES[suite][name](side), 1

    def warm_up(self):
        """The result of the third call, which for a training step shows two updates too."""
        for _ in range(3):
            result = self.function()
        gc.collect()
        return result.detach().numpy()

    def work(self):
        """The operations and the bytes of one call."""
        from work import Work  # it imports Lamina, which PyTorch's processes must not

        with Work() as work:
            self.function()
        return work.operations, work.bytes

    def time(self, seconds):
        """The time of one call, from a run of calls that lasts about `seconds`."""
        function = self.function
        function()  # wakes the threads, and refills the caches that the other side used
        while True:
            start = perf_counter()
            for _ in range(self.calls):
                function()
            elapsed = perf_counter() - start
            if elapsed >= seconds / 2:
                return elapsed / self.calls
            self.calls *= 2


def check_agreement(name, results):
    (reference, expected), *others = results.items()
    for side, result in others:
        scale = np.abs(expected).max() * (expected.dtype.kind in "fc")
        if result.shape != expected.shape or not np.abs(result - expected).max() <= TOLERANCE * scale:
            sys.exit(f"{name}: {side} gave\n{result}\nand {reference} gave\n{expected}")


def report_case(name, times, limit_for=None):
    """Print a row, and return it for the JSON. The last side is Lamina's."""
    medians = {str(side): median(seconds) for side, seconds in times.items()}
    ours, peers = [*medians.values()][-1], [medians[str(side)] for side in times if side.library == "torch"]
    ratio = min(peers) / ours if peers else None
    over_eager = medians["Lamina"] / ours if "Lamina compiled" in medians else None
    limit = limit_for and limit_for(ours)
    ratios = [f"{each:.2f}" for each in (ratio, over_eager) if each]
    print_row(name, [*map(duration, medians.values()), *ratios, f" {limit_text(limit)}" if limit else ""])
    return {"seconds": medians, "ratio": ratio, "over_eager": over_eager, "limit": limit}


def print_heading(suite, sides):
    print()
    ratios = ["ratio"] * HAS_TORCH + ["over eager"] * (suite in COMPILING)
    print_row(suite.upper(), [*sides, *ratios, "of the limit" * (suite in SUITES)])


def run_suite(suite, options, peaks):
    names = [name for name in SUITES[suite] if options.only.lower() in name.lower()]
    if not names:
        return {}
    sides, rows = chosen_sides([False, True] if suite in COMPILING else [False], options.torch_compile), {}
    print_heading(suite, sides)
    with workers_for(sides, options.threads) as workers:
        for name in names:
            for worker in workers:
                worker.begin(Case, suite, name)
            check_agreement(name, {worker.side: worker.ask("warm_up") for worker in workers})
            times = take_turns(workers, options.rounds, "time", options.seconds)
            rows[name] = report_case(name, times, partial(nearest_limit, peaks, *workers[-1].ask("work")))
    if HAS_TORCH:
        print_row(
            "geometric mean", [""] * len(sides) + [f"{geometric_mean(row['ratio'] for row in rows.values()):.2f}"]
        )
    return rows


def import_time(library):
    script = f"from time import perf_counter as now; start = now(); import {library}; print(now() - start)"
    return float(subprocess.check_output([sys.executable, "-c", script]))


def run_imports(options):
    sides = chosen_sides([False])
    print_heading("import", sides)
    rounds = [[import_time(side.library) for side in sides] for _ in range(options.rounds + 1)]
    times = dict(zip(sides, zip(*rounds[1:])))  # the first round fills the file cache
    return {"import": report_case("in a new process", times)}


def main():
    known = [*SUITES, "import"]
    parser = new_parser(__doc__)
    parser.add_argument("suites", nargs="*", default=known, help=f"any of {', '.join(known)}; default: all")
    parser.add_argument("--only", default="", help="run the cases whose names hold this")
    parser.add_argument("--rounds", type=positive, default=7, help="turns for each side; default: %(default)s")
    parser.add_argument("--seconds", type=float, default=0.15, help="the length of a turn; default: %(default)s")
    parser.add_argument("--no-torch-compile", dest="torch_compile", action="store_false", help="it warms up slowly")
    add_peaks_option(parser)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(known):
        parser.error(f"there is no suite {min(unknown)!r}; choose from {', '.join(known)}")

    machine, peaks = describe_machine(options.threads), peaks_for(options)
    if not HAS_TORCH:
        print("PyTorch is not installed, so there is nothing to compare with.")
    suites = {
        suite: run_suite(suite, options, peaks) if suite in SUITES else run_imports(options) for suite in options.suites
    }
    if not any(suites.values()):
        parser.error(f"no case's name holds {options.only!r}")
    write_json(options.json, machine | {"peaks": peaks, "suites": suites})


if __name__ == "__main__":
    main()
