"""How commands tell the user about progress, and about mistakes."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from statistics import fmean
from time import perf_counter

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

_LINES, _STEPS_AVERAGED = 10, 20


@contextmanager
def one_line_errors(*expected: type[Exception]) -> Iterator[None]:
    """End the command without a traceback on Ctrl-C, or on an error that is the user's to fix."""
    try:
        yield
    except expected as error:
        print(f"lamina: {error}", file=sys.stderr)
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        print("lamina: interrupted", file=sys.stderr)
        raise typer.Exit(130) from None


def follow_training(losses: Iterable[float], steps: int) -> None:
    """Print the recent mean loss now and then. A terminal also gets a bar beneath those lines."""
    console, start = Console(highlight=False), perf_counter()
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    recent: deque[float] = deque(maxlen=_STEPS_AVERAGED)
    bar = Progress(*columns, console=console, transient=True, refresh_per_second=4)
    task = bar.add_task("compiling", total=steps)
    with bar if console.is_interactive else nullcontext():
        for step, loss in enumerate(losses, 1):
            recent.append(loss)
            summary = f"loss {fmean(recent):.3f}"
            bar.update(task, completed=step, description=summary)
            if step in (1, steps) or step % max(steps // _LINES, 1) == 0:
                console.out(f"step {step:>{len(str(steps))}}/{steps}  {summary}  {perf_counter() - start:5.1f} s")
