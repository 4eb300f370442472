"""The regressor's part in the shared commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from gatework.base.overwriting import TABLE
from gatework.cli.labelling import Epochs
from gatework.cli.options import Level, TableOptions, option

if TYPE_CHECKING:
    import pandas as pd

    from gatework.tasks.regress.regressor import Regressor

HELP = """Train a regressor, which predicts numbers for each text, signal or step from the other columns.

It never reads the target's own past; for that, use `forecast`."""
RESULT = TABLE
_DIGITS = 6  # that are written


@dataclass(frozen=True)
class ReadOptions(TableOptions):
    text: Annotated[list[str] | None, option("COLUMN", "The text; repeat to join several.")] = None


@dataclass(frozen=True)
class PredictOptions(ReadOptions):
    level: Level = None


@dataclass(frozen=True)
class EvaluateOptions(PredictOptions):
    target: Annotated[
        list[str] | None, option("COLUMN", "What to predict: a name or a number; repeatable.")
    ] = None


@dataclass(frozen=True)
class TrainOptions(EvaluateOptions):
    remaining_life: Annotated[
        float | None, option("CAP", "Predict the time to each series' end, up to CAP, such as 125 or inf.")
    ] = None
    per: Annotated[
        str | None, option("step|example", "A number for each step, or each signal. Default: as it looks.")
    ] = None
    channels: Annotated[list[str] | None, option("COLUMNS", "The inputs. Default: the other columns.")] = None
    epochs: Epochs = None
    members: Annotated[int | None, option("N", "Networks to average. Default: 1 to 10.")] = None


def predict(model: "Regressor", data: Path, level: float | None = None, **reading: Any) -> "pd.DataFrame":
    """With several targets, each column's name ends in its target's: `prediction(flow)`."""
    import numpy as np
    import pandas as pd

    from gatework.cli.results import with_identifiers

    observations, table = model.read(data, **reading), {}
    found = [each.reshape(len(each), -1) for each in model.predict_interval(observations, level)]
    for column, (target, std) in enumerate(zip(model.targets_, model.calibration_.std.tolist(), strict=True)):
        suffix, decimals = (
            f"({target})" if model.targets_[1:] else "",
            _DIGITS - 2 - int(np.floor(np.log10(std))),
        )
        for name, values in zip(("prediction", "lower", "upper"), found, strict=True):
            table[name + suffix] = values[:, column].round(decimals)
    if observations.schema.kind == "text":
        table["text"] = np.array(observations.items, object)
    return with_identifiers(pd.DataFrame(table), observations.identifiers)


def show_scores(scores: dict[str, Any]) -> None:
    from gatework.cli.terminal import output, show_table

    def cells(row: dict[str, Any]) -> list[str]:
        return [f"{row['rmse']:.4g}", f"{row['mae']:.4g}", "-" if row["r2"] is None else f"{row['r2']:.3f}"]

    rows = []
    for name, own in scores["targets"].items():
        rows.append([name, "the model", f"{own['count']:,}", *cells(own), f"{own['coverage']:.0%}"])
        rows.append(["", "the training mean", "", *cells(own["baseline"]), ""])
    header = ["target", "predicted by", "count", "RMSE", "MAE", "R²", f"in {scores['level']:g}% interval"]
    show_table(header, rows, output)
