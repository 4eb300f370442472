"""The commands that look inside: `inspect`, `compare` and `gradients`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gatework.base.overwriting import PAGE
from gatework.cli.models import opened
from gatework.cli.options import DataFile, DataFiles, Device, ModelFile, Training
from gatework.cli.tasks import options_for
from gatework.cli.train import build
from gatework.tasks.registry import COMMANDS

_Page = Annotated[Path | None, Option(metavar="HTML", help="Also write a page with charts here.")]


def inspect(model: ModelFile, data: DataFile, out: _Page = None, *, options: object) -> None:
    """Show what a model's gates and memory do on your data."""
    from gatework.cli.results import check_outputs
    from gatework.cli.terminal import output, say
    from gatework.reports.inspection import Inspection
    from gatework.tasks.inspection import sequences_of

    check_outputs([(out, PAGE)], [model, data])
    with opened(model) as loaded:
        sequences = sequences_of(loaded, data, **options_for(loaded.task, "ReadOptions", options))
    inspection = Inspection(sequences, f"{model.name} on {data.name}")
    say(str(inspection), console=output)
    if out is not None:
        inspection.save(out)
        say(f"Wrote the page to {out}.")


def compare(
    task: Annotated[str, Argument(metavar="TASK", help=f"One of {', '.join(COMMANDS)}.")],
    data: DataFiles,
    out: _Page = None,
    max_time: Annotated[float, Option(metavar="SECONDS", help="The budget of each run.")] = 20,
    seeds: Annotated[int, Option(metavar="N", min=2, max=100, help="Runs of each cell.")] = 3,
    device: Device = None,
    *,
    options: object,
) -> None:
    """Train the LSTM, the GRU and the RNN on your data, and recommend one."""
    from gatework.cli.results import check_outputs
    from gatework.cli.terminal import TerminalProgress, output, say, show_table
    from gatework.experiments import comparison

    check_outputs([(out, PAGE)], data)
    model, fitting = build(task, data, options, Training(max_time=max_time, device=device))
    if model.get_params().get("members", 1) is None:  # or a faster cell would fit more into the budget
        model.set_params(members=1)
    with TerminalProgress() as progress:
        found = comparison.compare(model, data, fitting, seeds, progress)
    budget = f"{seeds} seeds for each cell, and at most {max_time:g} s for each run."
    direction = "higher" if found.quality.higher_is_better else "lower"
    say(f"{budget}\nQuality: {found.quality.name}; {direction} is better.", console=output)
    show_table(comparison.HEADER, found.rows(), output)
    say("\n".join(found.advice()), "bold", output)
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
    from gatework.cli.results import check_outputs
    from gatework.cli.terminal import TerminalProgress, output, say, show_table
    from gatework.experiments import gradients

    check_outputs([(out, PAGE)], [])
    seeds = seeds or min(max(2000 // steps, 1), 20)
    with TerminalProgress() as progress:
        flows = gradients.measure(steps, seeds, progress)
    say(f"Norms of gradients over {steps:,} steps, as medians of {seeds} seeds:", console=output)
    show_table(gradients.HEADER, [flow.row() for flow in flows], output)
    if out is not None:
        from gatework.reports.gradients import write_gradients_report

        write_gradients_report(flows, seeds, out)
        say(f"Wrote the page to {out}.")
