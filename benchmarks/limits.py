"""A workload's rate as a share of what `peak.py` measures. Caches, or integer products, can take it past 100%."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path


def add_peaks_option(parser):
    parser.add_argument("--peaks", type=Path, help="the JSON that peak.py wrote; default: measure them first")


def peaks_for(options):
    """GFLOP/s and GB/s on `options.threads` threads: from the file `options.peaks`, or else measured now."""
    with tempfile.TemporaryDirectory() as folder:
        if (path := options.peaks) is None:
            path, script = Path(folder, "peaks.json"), Path(__file__).with_name("peak.py")
            arguments = "--threads", str(options.threads), "--runs", "5", "--json", path
            subprocess.run([sys.executable, script, *arguments], check=True, stdout=subprocess.DEVNULL)
        if (figures := json.loads(path.read_text())["peaks_by_threads"].get(str(options.threads))) is None:
            sys.exit(f"{path} has no figures for {options.threads} threads")
    peaks = {unit: max(rate for name, rate in figures.items() if name.endswith(unit)) for unit in ("GFLOP/s", "GB/s")}
    print("limits: " + ", ".join(f"{rate:.1f} {unit}" for unit, rate in peaks.items()))
    return peaks


def rate_against(peaks, unit, amount, seconds):
    return {"unit": unit, "rate": amount / seconds / 1e9, "share": amount / seconds / 1e9 / peaks[unit]}


def nearest_limit(peaks, operations, nbytes, seconds):
    """The rate that is nearer to its peak. Caches serve most bytes of work that multiplies each of them many times."""
    is_arithmetic = operations / peaks["GFLOP/s"] > nbytes / peaks["GB/s"] or operations > 4 * nbytes
    return rate_against(peaks, *(("GFLOP/s", operations) if is_arithmetic else ("GB/s", nbytes)), seconds)


def limit_text(limit):
    return f"{limit['rate']:.1f} {limit['unit']} {limit['share']:.0%}"
