"""How commands tell the user about progress, and about mistakes."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pickle import UnpicklingError
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

if TYPE_CHECKING:
    from lamina.models.generation.streaming import Report

_LINES = 10
# What a file, the hub, a missing extra, an option or the machine can cause. Anything else is a bug, with a traceback.
MODEL_ERRORS = (OSError, ValueError, UnpicklingError, ImportError, RuntimeError, FloatingPointError, MemoryError)


def note(text: str) -> None:
    """Tell the user something that is no part of the output."""
    typer.secho(text, err=True, dim=True)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(map(str.strip, str(error).splitlines())) or type(error).__name__


@contextmanager
def one_line_errors(*expected: type[Exception]) -> Iterator[None]:
    """End the command without a traceback on Ctrl-C, or on an error that is the user's to fix.

    A warning takes one line as well.
    """
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"lamina: warning: {message}", file=sys.stderr)
            yield
    except BrokenPipeError:  # the reader has had enough, and Typer ends quietly
        raise
    except expected as error:
        print(f"lamina: {_explain(error)}", file=sys.stderr)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        print("lamina: interrupted", file=sys.stderr)
        raise typer.Exit(130) from None


@contextmanager
def progress_bar(action: str, *, beside_output: bool = False) -> Iterator[Callable[[int, int], None]]:
    """A `progress(done, total)` that writes to standard error: a bar in a terminal, and else a line for each tenth.

    Nothing shows before the first call, so a download's own bar is not drawn over. With `beside_output`, nothing shows
    if the output goes to the terminal too.
    """
    console, tenths = Console(stderr=True), 0
    columns = action, BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False)

    def progress(done: int, total: int) -> None:
        nonlocal tenths
        if beside_output and sys.stdout.isatty():
            return
        if console.is_interactive:
            if not bar.tasks:
                stack.enter_context(bar).add_task(action)
            bar.update(bar.task_ids[0], completed=done, total=total)
        elif total and done * _LINES // total > tenths:
            tenths = done * _LINES // total
            note(f"{action} {done / total:.0%}")

    with ExitStack() as stack:
        yield progress


def describe_bytes(count: int) -> str:
    unit, size = next((each for each in [("GB", 1e9), ("MB", 1e6)] if count >= each[1]), ("kB", 1e3))
    return f"{count / size:,.1f} {unit}"


def _tokens(count: int) -> str:
    return f"{count:,} token{'s' * (count != 1)}"


def describe_generation(report: "Report") -> str:
    """The lengths of a generation's prompt and output, how fast each went, and why it was cut short, if it was."""
    prompt, output = f"prompt: {_tokens(report.prompt_tokens)}", f"output: {_tokens(report.new_tokens)}"
    if report.reused_tokens:
        prompt += f" ({report.reused_tokens:,} cached)"
    if report.prompt_seconds:
        prompt += f" in {report.prompt_seconds:.2f} s"
    if report.step_seconds:
        output += f", {report.timed_steps / report.step_seconds:,.1f} tokens/s"
    return "; ".join(filter(None, [prompt, output, describe_ending(report)]))


def describe_ending(report: "Report") -> str:
    """Why a generation was cut short, if it was."""
    reasons = {"length": "stopped at --max-new-tokens", "context": "stopped because the context is full"}
    return reasons.get(report.ending or "", "")
