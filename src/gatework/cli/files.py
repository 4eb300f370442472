"""The files that a command writes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gatework.cli.terminal import say
from gatework.data.output import check_writable
from gatework.tasks.overwriting import refuse_overwriting
from gatework.tasks.training import ranks


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse a bad path before the work, not after it."""
    named = [path for path in outputs if path is not None]
    refuse_overwriting(named, inputs)
    for path in named:
        check_writable(path)


def checkpoint_path(model: Path | None) -> Path | None:
    """Unfinished training goes beside the model, so the previous model stays whole until the new one is."""
    if model is None or (model.exists() and not model.is_file()):
        return None
    return Path(f"{model}.checkpoint").expanduser()


@contextmanager
def resumable(checkpoint: Path | None) -> Iterator[None]:
    """Wrap training and saving: remove the checkpoint after them, or say how to go on from it."""
    try:
        yield
    except KeyboardInterrupt:
        kept = checkpoint is not None and checkpoint.exists()
        say("Interrupted." + " Add --resume to the same command to go on." * kept, "yellow")
        raise
    if checkpoint is not None and ranks.rank == 0:
        checkpoint.unlink(missing_ok=True)
