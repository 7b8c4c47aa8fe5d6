"""Time every op of `docs/ops.md` beside PyTorch, in three sizes, forward and with backward, and list the worst.

A ratio is PyTorch's time over Lamina's, each the median of a few calls. A case under the floor is timed again, for
longer, since one pass over thousands of cases meets some noise. Memory is how far one large call raises the resident
size, once each library has given back what it keeps idle; it is measured on Linux only.
Exits 1 if a case is under the floor, takes more than twice PyTorch's memory, or raises.
"""

import ctypes
import re
import sys
import warnings
from pathlib import Path
from statistics import geometric_mean, median
from time import perf_counter

from op_calls import SIZES, call_of, leaves_in, op_names, scope_for
from report import describe_machine, duration, new_parser, write_json
from sides import HAS_TORCH, Side, workers_for

# So many cases go by before the other side's turn, which must wait for spinning threads.
CASES_PER_TURN = 12
# For each size: the calls that are not timed, and the most calls and seconds after those.
WARM_UP, CALLS = {"small": 10, "middle": 10, "large": 1}, {"small": 200, "middle": 200, "large": 100}
SECONDS = {"small": 0.002, "middle": 0.004, "large": 0.012}
# The resident size is not exact, and is no measure of less than this.
SLACK_BYTES = 2 << 20


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


class Sweep:
    """One side's cases. Each is an op's name, a size, and whether backward runs too."""

    def __init__(self, side, dtype):
        self.side, self.dtype = side, dtype
        warnings.simplefilter("ignore")

    def function(self, name, size, has_backward):
        """None if there is nothing to differentiate."""
        t, call = self.side.module, call_of(name)
        scope = scope_for(t, call, size, self.dtype)
        forward = eval(f"lambda: {call}", scope)
        if not has_backward:
            return forward
        leaves = leaves_in(t, scope)

        def tracked():
            results = forward()
            results = results if isinstance(results, tuple | list) else [results]
            return next((x for x in results if getattr(x, "requires_grad", False)), None)

        if (result := tracked()) is None:
            return None
        cotangent = t.ones(result.shape, dtype=result.dtype)
        return lambda: t.autograd.grad(tracked(), leaves, cotangent, allow_unused=True)

    def peak_bytes(self, function):
        if self.side.library == "lamina":
            from lamina.core.memory.pool import host_pool

            host_pool.trim(0)
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
        before = resident("VmRSS")
        function()
        return resident("VmHWM") - before

    def measure(self, case, patience):
        """The seconds and the bytes; None; or the error as text."""
        try:
            if (function := self.function(*case)) is None:
                return None
            for _ in range(WARM_UP[case[1]]):
                function()
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        times, end = [], perf_counter() + SECONDS[case[1]] * patience
        while len(times) < CALLS[case[1]] * patience and (len(times) < 3 or perf_counter() < end):
            start = perf_counter()
            function()
            times.append(perf_counter() - start)
        return median(times), self.peak_bytes(function) if case[1] == "large" and sys.platform == "linux" else 0

    def measure_all(self, cases, patience):
        return [self.measure(case, patience) for case in cases]


def measured(workers, cases, patience):
    """A row for each case that PyTorch can run."""
    rows = {}
    for start in range(0, len(cases), CASES_PER_TURN):
        turn = cases[start : start + CASES_PER_TURN]
        theirs = dict(zip(turn, workers[0].ask("measure_all", turn, patience)))
        turn = [case for case in turn if isinstance(theirs[case], tuple)]
        for case, ours in zip(turn, workers[1].ask("measure_all", turn, patience)):
            (name, size, has_backward), row = case, {"error": ours}
            if isinstance(ours, tuple):
                row = {"ratio": theirs[case][0] / ours[0], "seconds": ours[0], "bytes": (ours[1], theirs[case][1])}
            rows[case] = {"case": f"{size} {call_of(name)}" + " + backward" * has_backward} | row
    return rows


def takes_much_memory(row):
    ours, theirs = row["bytes"]
    return ours > 2 * theirs + SLACK_BYTES


def main():
    parser = new_parser(__doc__)
    parser.add_argument("names", nargs="*", help="patterns that pick ops by their whole names; default: all")
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--dtype", default="float32", help="of the operands that hold floats; default: %(default)s")
    parser.add_argument("--floor", type=float, default=0.7, help="list the ratios under this; default: %(default)s")
    options = parser.parse_args()
    if not HAS_TORCH:
        parser.error("PyTorch is not installed, so there is nothing to compare with")
    names = [name for name in op_names() if not options.names or re.fullmatch("|".join(options.names), name)]
    if not names:
        parser.error(f"no op's name matches {' or '.join(options.names)}")
    cases = [(name, size, has_backward) for size in options.sizes for name in names for has_backward in (False, True)]

    machine = describe_machine(options.threads)
    with workers_for([Side("torch"), Side("lamina")], options.threads) as workers:
        for worker in workers:
            worker.begin(Sweep, options.dtype)
        rows = measured(workers, cases, 1)
        rows |= measured(workers, [case for case, row in rows.items() if row.get("ratio", 1) < options.floor], 4)

    timed = sorted([row for row in rows.values() if "ratio" in row], key=lambda row: row["ratio"])
    slow, heavy = [row for row in timed if row["ratio"] < options.floor], list(filter(takes_much_memory, timed))
    failed = [row for row in rows.values() if row.get("error")]
    for row in slow:
        print(f"{row['ratio']:6.2f}x {duration(row['seconds']):>10}  {row['case']}")
    for row in sorted(heavy, key=lambda row: row["bytes"][1] / row["bytes"][0]):
        print("{:6.1f} MiB, and PyTorch {:.1f}:".format(*[n / 2**20 for n in row["bytes"]]), row["case"])
    for row in failed:
        print(f"{row['case']}: {row['error']}")
    for size in options.sizes:
        ratios = [row["ratio"] for row in timed if row["case"].startswith(size)]
        under = sum(ratio < options.floor for ratio in ratios)
        print(f"{size}: mean {geometric_mean(ratios or [1]):.2f}x of {len(ratios)}, {under} under {options.floor}")
    print(f"{len(heavy)} over twice PyTorch's memory, {len(failed)} failed")
    write_json(options.json, machine | {"dtype": options.dtype, "cases": list(rows.values())})
    sys.exit(bool(slow or heavy or failed))


if __name__ == "__main__":
    main()
