"""`python -m hardening.fuzzing FOLDER NAME [SEED]` runs a fuzzer, or one case of it, with caps on memory and time."""

import faulthandler
import mmap
import random
import resource
import signal
import sys
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

from hardening.effort import EFFORT

MOST_SECONDS = 10  # of the process's own time, for each case
MOST_GROWTH = 256 << 20


def _peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10


def cap_memory():
    """No more than 2 GiB of further addresses, so that a case that runs away cannot take the machine with it."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (2 << 30), resource.getrlimit(resource.RLIMIT_AS)[1]))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)


@contextmanager
def capped():
    """The timer's signal ends the process, even inside a C function."""
    before = _peak_bytes()
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    assert _peak_bytes() - before < MOST_GROWTH


def main(folder, name, seed=None):
    from hardening.fuzzers import FUZZERS

    warnings.simplefilter("ignore")
    set_up, count = FUZZERS[name]
    case, seeds, accepted, failed = set_up(Path(folder)), [int(seed)] if seed else range(count * EFFORT), 0, 0
    cap_memory()
    for seed in seeds:
        print(f"\n{name} {seed}", end=" ", flush=True)
        try:
            with capped():
                accepted += case(random.Random(seed))
        except Exception:
            failed += 1
            print("FAILED", traceback.format_exc(-1).replace("\n", " ")[35:700], end="")
    print(f"\n{accepted} accepted, {len(seeds) - accepted - failed} refused, {failed} failed")


if __name__ == "__main__":
    main(*sys.argv[1:])
