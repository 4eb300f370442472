"""The commands that look inside: `inspect`, `compare` and `gradients`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gatework.base.errors import InputError
from gatework.cli.options import DataFiles, ModelFile, Reading, given, refuse_foreign

_Page = Annotated[Path | None, Option(metavar="HTML", help="Also write a page with charts here.")]


def inspect(
    model: ModelFile,
    data: Annotated[Path, Argument(metavar="DATA", help="A file like those that training read.")],
    reading: Reading,
    out: _Page = None,
) -> None:
    """Show what a model's gates and memory do on your data."""
    from rich.console import Console

    from gatework.cli.files import check_outputs
    from gatework.cli.terminal import TerminalProgress, say
    from gatework.reports.inspection import Inspection
    from gatework.tasks import load
    from gatework.tasks.passages import passages_of

    check_outputs([out], [model, data])
    loaded, options = load(model), given(reading)
    with TerminalProgress() as loaded.progress:
        refuse_foreign(options, options if loaded.task == "forecast" else loaded.get_params(), loaded.task)
        passages = passages_of(loaded, loaded.read(data, **options) if options else data)
    inspection = Inspection(passages, f"{model.name} on {data.name}")
    say(str(inspection), console=Console())
    if out is not None:
        inspection.save(out)
        say(f"Wrote the page to {out}.")


@dataclass(frozen=True)
class _Columns:
    horizon: Annotated[int | None, Option(metavar="N", help="How many steps to forecast.")] = None
    target: Annotated[str | None, Option(metavar="COLUMN", help="To forecast, or to translate into.")] = None
    source: Annotated[str | None, Option(metavar="COLUMN", help="To translate from.")] = None
    label: Annotated[str | None, Option(metavar="COLUMN", help="The labels.")] = None
    text: Annotated[str | None, Option(metavar="COLUMN", help="The text to classify.")] = None


def compare(
    task: Annotated[str, Argument(metavar="TASK", help="forecast, classify, tag, text or translate.")],
    data: DataFiles,
    columns: _Columns,
    reading: Reading,
    out: _Page = None,
    max_time: Annotated[float, Option(metavar="SECONDS", help="The budget of each run.")] = 20,
    seeds: Annotated[int, Option(metavar="N", min=2, max=100, help="Runs of each cell.")] = 3,
    device: Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:1 or mps.")] = "auto",
) -> None:
    """Train the LSTM, the GRU and the RNN on your data, and recommend one."""
    from inspect import signature

    from rich.console import Console

    from gatework import tasks
    from gatework.base.wording import listing, quote
    from gatework.cli.files import check_outputs
    from gatework.cli.terminal import TerminalProgress, say, show_table
    from gatework.tasks import comparison
    from gatework.tasks.loading import TASKS

    if task not in TASKS:
        raise InputError(f"There is no task {quote(task)}. Choose from {listing(TASKS)}.")
    if task == "forecast" and columns.horizon is None:
        raise InputError("Say how many steps to forecast, such as --horizon 14.")
    options, known = given(columns) | given(reading), list(signature(getattr(tasks, TASKS[task])).parameters)
    refuse_foreign(options, known + list(vars(reading)) * (task == "forecast"), task)
    check_outputs([out], data)
    options |= {"members": 1} if "members" in known else {}  # so that every cell gets the same number
    with TerminalProgress() as progress:
        found = comparison.compare(
            task, data, options | {"max_time": max_time, "device": device}, seeds, progress
        )
    budget, console = f"{seeds} seeds for each cell, and at most {max_time:g} s for each run.", Console()
    direction = "higher" if found.quality.higher_is_better else "lower"
    say(f"{budget}\nQuality: {found.quality.name}; {direction} is better.", console=console)
    show_table(comparison.HEADER, found.rows(), console)
    say("\n".join(found.advice()), "bold", console)
    if out is not None:
        from gatework.reports.comparison import write_comparison_report

        write_comparison_report(found, ", ".join(path.name for path in data), budget, out)
        say(f"Wrote the page to {out}.")


def gradients(
    steps: Annotated[int, Option(metavar="N", min=2, max=20_000, help="The length of the sequence.")] = 100,
    seeds: Annotated[
        int | None, Option(metavar="N", min=1, max=1000, help="Default: 20, or fewer past 100 steps.")
    ] = None,
    out: _Page = None,
) -> None:
    """Show how much gradient reaches each earlier step in an RNN, a GRU and an LSTM."""
    from rich.console import Console

    from gatework.cli.files import check_outputs
    from gatework.cli.terminal import TerminalProgress, say, show_table
    from gatework.reports import gradients

    check_outputs([out], [])
    seeds = seeds or min(max(2000 // steps, 1), 20)
    with TerminalProgress() as progress:
        flows = gradients.measure(steps, seeds, progress)
    console = Console()
    say(f"Norms of gradients over {steps:,} steps, as medians of {seeds} seeds:", console=console)
    show_table(gradients.HEADER, [flow.row() for flow in flows], console)
    if out is not None:
        gradients.write_gradients_report(flows, seeds, out)
        say(f"Wrote the page to {out}.")
