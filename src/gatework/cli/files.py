"""The files that a command writes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gatework.base.output import check_writable
from gatework.base.overwriting import refuse_overwriting
from gatework.cli.terminal import TerminalProgress, say
from gatework.tasks.estimator import Estimator
from gatework.tasks.training import ranks


def check_outputs(
    results: Sequence[Path | None], inputs: Sequence[Path], models: Sequence[Path | None] = ()
) -> None:
    """Refuse a bad path before the work, not after it."""
    named = [path for path in (*models, *results) if path is not None]
    if named:
        from gatework.data.formats.physionet import with_record_files

        refuse_overwriting(named, with_record_files(inputs))
    for path in named:
        check_writable(path, model=path in models)


@contextmanager
def training_into(
    model: Path | None, task: Estimator, inputs: Sequence[Path], results: Sequence[Path | None] = ()
) -> Iterator[Path | None]:
    """Wrap `task.fit`: check the paths, show progress, yield the checkpoint's path, and save the model.

    Unfinished training goes beside the model, so the previous model stays whole until the new one is.
    """
    regular = model is not None and (model.is_file() or not model.exists())
    checkpoint = Path(f"{model}.checkpoint").expanduser() if regular else None
    check_outputs(results, inputs, [model, checkpoint])
    try:
        with TerminalProgress() as task.progress:
            yield checkpoint
        if model is not None:
            task.save(model)
            say(f"Saved the model to {model}.")
    except KeyboardInterrupt:
        kept = checkpoint is not None and checkpoint.exists()
        say("Interrupted." + " Add --resume to the same command to go on." * kept, "yellow")
        raise
    if checkpoint is not None and ranks.rank == 0:
        checkpoint.unlink(missing_ok=True)
