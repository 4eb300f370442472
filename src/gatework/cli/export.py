"""The `export` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gatework.base.overwriting import ONNX
from gatework.cli.options import Level, ModelFile
from gatework.cli.tasks import foreign


def export(
    model: ModelFile,
    out: Annotated[
        Path, Option(metavar="FILE", help="The ONNX file; with --native, NAME for NAME.o and NAME.h.")
    ],
    int8: Annotated[bool, Option("--int8", help="Store the weights in a quarter of the space.")] = False,
    level: Level = None,
    native: Annotated[
        bool, Option("--native", help="Write a language model or a tagger as an object file and a C header.")
    ] = False,
    target: Annotated[
        str | None, Option(metavar="TRIPLE", help="With --native: such as aarch64-linux-android or wasm32.")
    ] = None,
    isa: Annotated[
        str | None, Option(metavar="NAME", help="With --native: the instruction set, such as avx2.")
    ] = None,
) -> None:
    """Write a model as an ONNX file, or as native code, to run without Python."""
    import numpy as np

    from gatework.cli.results import check_outputs
    from gatework.cli.terminal import say
    from gatework.tasks.estimator import load
    from gatework.tasks.export import exporter

    check_outputs([] if native else [(out, ONNX)], [model])
    loaded = load(model)
    if level is not None:
        if "level" not in loaded.get_params():
            raise foreign("level", loaded.task)
        loaded.set_params(level=level)
    written = exporter.export(loaded, out, int8=int8, native=native, target=target, isa=isa)
    if not isinstance(written, exporter.Export):
        say(
            f"Built for this machine, on made-up input, it is within {written.difference:.1e} in probability."
        )
        say(f"Wrote {written.size / 1000:,.0f} kB for {written.target} to {written.object}.")
        say(f"Wrote its functions, and how to call them, to {written.header}.")
        return
    say(f"In onnxruntime, on made-up input, it is within {written.difference:.1e} {written.unit}.")
    for path, file in {out: written, **written.companions}.items():
        for side, ports in (("Input", file.inputs), ("Output", file.outputs)):
            for name, port in ports.items():
                say(f"{side:8}{name:19}{np.dtype(port.dtype).name:9}({', '.join(map(str, port.shape))})")
        say(f"Wrote {file.size / 1000:,.0f} kB to {path}.")
