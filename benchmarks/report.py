"""What the benchmarks share at their two ends: options, a description of the machine, tables and JSON."""

import argparse
import json
import platform
import re
import subprocess
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def new_parser(description, json_path=None, has_threads=True):
    import lamina  # not at the top, since PyTorch's processes import this file too

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    if has_threads:
        parser.add_argument("--threads", type=positive, default=lamina.get_num_threads(), help="default: %(default)s")
    parser.add_argument("--json", type=Path, default=json_path, help="write the results to this file")
    return parser


def output_of(*command):
    with suppress(OSError, subprocess.CalledProcessError):
        return subprocess.check_output(command, cwd=Path(__file__).parent, text=True, stderr=subprocess.DEVNULL).strip()
    return None


def processor():
    if platform.system() == "Darwin":
        return output_of("sysctl", "-n", "machdep.cpu.brand_string")
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def describe_machine(threads):
    """Print what a figure depends on, and return that for the JSON."""
    from lamina.kernel.target import host_target

    versions = {"python": platform.python_version()}
    for package in ("lamina", "llvmlite", "numpy", "torch"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    hardware = {
        "processor": processor(),
        "target": host_target().name,
        "threads": threads,
        "system": platform.platform(),
    }
    commit = output_of("git", "describe", "--always", "--dirty", "--abbrev=12")
    print(f"{hardware['processor']} ({hardware['target']}), threads: {threads}, commit: {commit}")
    print(", ".join(f"{package} {version}" for package, version in versions.items()), flush=True)
    return {"hardware": hardware, "commit": commit, "versions": versions}


def peak_resident_bytes():
    """None on Windows. On Linux `ru_maxrss` will not do, since a process inherits its parent's."""
    if sys.platform == "linux":
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size or unit == "us":
            return f"{seconds / size:.2f} {unit}"


def print_row(name, cells):
    print(f"{name:<34}" + "".join(f"{cell!s:>18}" for cell in cells), flush=True)


def write_json(path, results):
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(results, indent=2) + "\n")
        print(f"\nWrote {path}")
