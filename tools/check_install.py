"""Install Lamina as users do, from a wheel and from a git URL, and run its demo with no C compiler on the PATH."""

import os
import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check")
# Neither the checkout nor a compiler may be within reach.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "CC", "CXX")}


def build_wheel(folder: Path) -> Path:
    subprocess.run([sys.executable, *PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("lamina-*.whl"))


def install(requirement: str, folder: Path) -> Path:
    """Make an environment that holds only Lamina and its dependencies, and return the folder of its commands."""
    venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    commands = folder / ("Scripts" if os.name == "nt" else "bin")
    subprocess.run([commands / "python", *PIP, "install", requirement], check=True, env=ENVIRONMENT)
    return commands


def check(requirement: str, folder: Path) -> None:
    print(f"Installing {requirement}", flush=True)
    commands = install(requirement, folder)
    environment = ENVIRONMENT | {"PATH": str(commands), "LAMINA_CACHE_DIR": str(folder / "kernels")}

    def lamina(*arguments: str) -> str:
        command = [str(commands / "lamina"), *arguments]
        return subprocess.check_output(command, cwd=folder, env=environment, text=True, errors="replace")

    output = lamina("demo", "--steps", "20", "--length", "60")
    print(output, lamina("info"), sep="\n")
    losses = [float(loss) for loss in re.findall(r"^epoch .* loss (\S+)", output, re.MULTILINE)]
    if not losses[-1] < losses[0] - 0.5:
        sys.exit(f"the demo's loss went from {losses[0]} to {losses[-1]}")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="lamina-install-") as name:
        scratch = Path(name)
        check(f"{build_wheel(scratch)}[all]", scratch / "wheel")
        check(f"git+{ROOT.as_uri()}", scratch / "git")


if __name__ == "__main__":
    main()
