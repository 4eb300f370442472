"""The `export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gatework.base.overwriting import ONNX
from gatework.cli.options import Level, ModelFile
from gatework.cli.tasks import foreign


def export(
    model: ModelFile,
    out: Annotated[Path, Option(metavar="ONNX", help="The file to write.")],
    int8: Annotated[bool, Option("--int8", help="Store the weights in a quarter of the space.")] = False,
    level: Level = None,
) -> None:
    """Write a model as an ONNX file, for onnxruntime on a phone or a server."""
    import numpy as np

    from gatework.cli.results import check_outputs
    from gatework.cli.terminal import say
    from gatework.tasks.estimator import load
    from gatework.tasks.export import exporter

    check_outputs([(out, ONNX)], [model])
    loaded = load(model)
    if level is not None:
        if "level" not in loaded.get_params():
            raise foreign("level", loaded.task)
        loaded.set_params(level=level)
    written = exporter.export(loaded, out, int8=int8)
    for side, ports in (("Input", written.inputs), ("Output", written.outputs)):
        for name, port in ports.items():
            say(f"{side:8}{name:15}{np.dtype(port.dtype).name:9}({', '.join(map(str, port.shape))})")
    say(f"In onnxruntime, on made-up input, it is within {written.difference:.1e} {written.unit}.")
    say(f"Wrote {written.size / 1000:,.0f} kB to {out}.")
